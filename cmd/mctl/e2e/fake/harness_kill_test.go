//go:build rig

package fake

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"mctl/pkg/engine/libvirt/fakevirt"
)

// A moment is just before or after a step. Machines work side by side, so it
// goes by the step's name and how often that was done, not by its place in the run.
type moment struct {
	after bool
	step  string
	nth   int
}

func (m moment) String() string {
	return fmt.Sprintf("%s %s (%d)", map[bool]string{false: "before", true: "after"}[m.after], m.step, m.nth)
}

// chance matches what differs from run to run in the name of a step.
var chance = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{8}T\d{6}Z|\b[0-9a-f]{8,}\b|\d{4,}`)

// An assassin follows the steps of one process, and kills it at a moment.
type assassin struct {
	at moment

	mu     sync.Mutex
	pid    int
	count  map[moment]int // by a moment without its nth
	passed []moment       // around the steps that changed something
}

func (a *assassin) follow(pid int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pid = pid
}

// watch lets through the calls that were already sent when it struck, as libvirt
// would finish those.
func (a *assassin) watch(s fakevirt.Step) (goOn bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	kind := moment{after: s.Done, step: strings.TrimSpace(chance.ReplaceAllString(labPrefix.ReplaceAllString(s.Name, ""), "*"))}
	if s.Failed { // it was no step after all
		a.count[moment{step: kind.step}]--
		return true
	}
	a.count[kind]++
	now := moment{kind.after, kind.step, a.count[kind]}
	if now.after {
		a.passed = append(a.passed, moment{false, now.step, now.nth}, now)
	}
	if now != a.at {
		return true
	}
	_ = unix.Kill(a.pid, unix.SIGKILL)
	return false
}

// follow runs mctl with an assassin on its calls and its files.
func (l *lab) follow(line string, at moment) (a *assassin, status unix.WaitStatus, output string) {
	l.t.Helper()
	log, err := os.Create(l.path("output"))
	must(l.t, err)
	defer log.Close()
	command := l.command(line)
	command.Stdout, command.Stderr = log, log
	a = &assassin{at: at, count: map[moment]int{}}
	l.fake.SetGate(a.watch)
	must(l.t, l.fake.Beside(func() (err error) {
		status, err = trace(command, l.root, a.follow, func(s fakevirt.Step) { a.watch(s) })
		return err
	}))
	l.fake.SetGate(func(fakevirt.Step) bool { return true })
	said, err := os.ReadFile(log.Name())
	must(l.t, err)
	return a, status, string(said)
}

// moments runs mctl to its end, and returns the moments that it passed, sorted.
func (l *lab) moments(line string) []moment {
	l.t.Helper()
	a, status, output := l.follow(line, moment{})
	if status != 0 {
		l.t.Fatalf("mctl %s: wait status %#x\n%s", line, status, output)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(slices.Values(a.passed), func(a, b moment) int { return strings.Compare(a.String(), b.String()) })
}

// kill runs mctl up to a moment, which must come.
func (l *lab) kill(line string, at moment) {
	l.t.Helper()
	if _, status, output := l.follow(line, at); status.Signal() != unix.SIGKILL {
		l.t.Fatalf("mctl %s ended with wait status %#x, and never got %s\n%s", line, status, at, output)
	}
}

package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A SyntaxError is what Ansible's syntax check has found. If it is neither Malformed nor Missing, it
// may come from what the check lacks, such as the inventory or a vault's password.
type SyntaxError struct {
	Message string // Ansible's own, of several lines
	// Malformed says that a file is no valid YAML or no valid playbook.
	Malformed bool
	// Missing names the role, module or imported file that was not found, if that is the error.
	Missing string
}

func (e *SyntaxError) Error() string { return e.Message }

// Ansible's exit status does not tell its errors apart, so their words have to.
var (
	errorStart = regexp.MustCompile(`(?m)^(ERROR!|\[ERROR\]:) *`)
	malformed  = regexp.MustCompile(`(?i)Syntax Error while loading YAML|YAML parsing failed|is not a valid attribute for|` +
		`conflicting action statements|no module/action detected|playbook must be a list|malformed block`)
	missing = regexp.MustCompile(`(?i)couldn't resolve (module)/action ('.*?')|the (role) ('.*?') was not found|Unable to retrieve (file) contents(?:.*? access ('.*?'))?`)
)

// CheckSyntax has Ansible read the playbooks without running them. It installs nothing, asks nothing
// and reads no inventory. If Ansible objects, the error is a *SyntaxError.
func (r Run) CheckSyntax(ctx context.Context) error {
	r.Inventory, r.Inventories, r.Limit, r.Verbose, r.Color, r.Output = "", nil, nil, 0, false, io.Discard
	r.Args = []string{"--syntax-check"}
	work, err := newWorkspace(r)
	if err != nil {
		return err
	}
	defer work.remove()
	// An inventory without hosts keeps Ansible from reading the one that is configured.
	if err := work.addDefaults(nil); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, r.Command, r.arguments(work)...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = r.Dir, r.environment(ctx, work).list(), work.inherited()
	// In a session of its own it has no terminal, on which ansible.cfg could make it ask for a password.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !errors.As(err, new(*exec.ExitError)) {
		return err
	}
	if start := errorStart.FindIndex(output); start != nil {
		output = output[start[1]:] // the warnings before it are about the empty inventory
	}
	message := cmp.Or(strings.TrimSpace(string(output)), fmt.Sprintf("ansible-playbook ended with %v", err))
	words := strings.Join(strings.Fields(message), " ")
	finding := &SyntaxError{Message: message, Malformed: malformed.MatchString(words)}
	if match := missing.FindStringSubmatch(words); match != nil {
		finding.Missing = "the " + strings.Join(slices.DeleteFunc(match[1:], func(part string) bool { return part == "" }), " ")
	}
	return finding
}

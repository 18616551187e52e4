package hook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %#v\nwant %#v", got, want)
	}
}

func load(t *testing.T, text string) *machinefile.Lab {
	path := filepath.Join(t.TempDir(), "machinefile.yaml")
	must(0, os.WriteFile(path, []byte("name: shop\ndefaults: {image: base.qcow2}\n"+text), 0o600))
	return must(machinefile.Load(path, func(string) (string, bool) { return "", false }, nil))
}

func TestAHookIsToldItsOwnMachineAndNoOther(t *testing.T) {
	lab := load(t, `
machines:
  web: {vars: {port: 80, tls: false, text: "no", log_level: "a \"b\"\nc", list: [1, x], none: null}}
  db: {vars: {secret: s}, groups: [stores]}
groups:
  stores: {vars: {password: p}}`)
	host := guest.Host{
		Name: "web", IP: netip.MustParseAddr("10.0.0.11"), Networks: map[string]netip.Addr{"back-end": netip.MustParseAddr("10.1.0.5")},
		SSH: ssh.Endpoint{Host: "127.0.0.1", Port: 2222, User: "mctl", KeyFile: "/k"},
	}
	equal(t, machineEnv(lab, host, "www"), []string{
		"MCTL_MACHINE=web", "MCTL_HOSTNAME=www", "MCTL_IP=10.0.0.11",
		"MCTL_SSH_HOST=127.0.0.1", "MCTL_SSH_PORT=2222", "MCTL_SSH_USER=mctl", "MCTL_SSH_KEY=/k", "MCTL_IP_BACK_END=10.1.0.5",
		`MCTL_VARS={"list":[1,"x"],"log_level":"a \"b\"\nc","none":null,"port":80,"text":"no","tls":false}`,
		`MCTL_VAR_LIST=[1,"x"]`, "MCTL_VAR_LOG_LEVEL=a \"b\"\nc", "MCTL_VAR_NONE=null", "MCTL_VAR_PORT=80", "MCTL_VAR_TEXT=no", "MCTL_VAR_TLS=false",
	})
	equal(t, machineEnv(lab, guest.Host{Name: "leftover"}, "old"), []string{"MCTL_MACHINE=leftover", "MCTL_HOSTNAME=old", "MCTL_VARS={}"})
}

func TestVarsWinAsInAnsible(t *testing.T) {
	lab := load(t, `
machines:
  web: {vars: {e: machine}}
groups:
  all: {vars: {a: all, b: all, c: all, d: all, e: all}}
  zone: {children: [blue, amber], vars: {b: zone, c: zone, d: zone, e: zone}}
  blue: {hosts: [web], vars: {d: blue, e: blue}}
  amber: {hosts: [web], vars: {c: amber, d: amber, e: amber}}`)
	equal(t, varsOf(lab, "web"), model.Vars{"a": "all", "b": "zone", "c": "amber", "d": "blue", "e": "machine"})
}

func TestAHookWithoutHostsAlsoServesLeftovers(t *testing.T) {
	lab := load(t, `
machines: {web: {}, db: {}}
hooks:
  - {name: named, event: after_destroy, hosts: web, command: a}
  - {name: everywhere, event: after_destroy, command: b}
  - {name: early, event: before_boot, command: c}`)
	for machine, want := range map[string]string{"web": "named everywhere ", "db": "everywhere ", "leftover": "everywhere "} {
		var got string
		for _, h := range hooksFor(lab, machine, model.AfterDestroy) {
			got += h.Name + " "
		}
		equal(t, got, want)
	}
}

// newRunner returns a runner, and the messages of its events.
func newRunner(t *testing.T) (Runner, *[]string) {
	var said []string
	return Runner{
		Lab: &machinefile.Lab{Name: "shop", Dir: must(filepath.EvalSymlinks(t.TempDir()))}, Environ: []string{"PATH=" + os.Getenv("PATH")},
		Emit: func(e event.Event) { said = append(said, fmt.Sprintf("%s %s: %s", e.Kind, e.Machine, e.Message)) },
	}, &said
}

func revoke(command string) state.Hook {
	return state.Hook{Name: "revoke", Event: model.AfterDestroy, Command: command, Timeout: time.Hour}
}

func TestAHostHookRunsInTheLabsFolderWithoutAnOuterHooksMachine(t *testing.T) {
	r, said := newRunner(t)
	r.Environ = append(r.Environ, "MCTL_HOME=/kept", "MCTL_VAR_SECRET=s", "MCTL_IP=10.0.0.12", "MCTL_IP_LAN=10.1.0.12", "MCTL_MACHINES=a b", "MCTL_SSH_KEY=/k")
	passed, err := r.run(t.Context(), revoke("pwd -P; env | grep ^MCTL_ | LC_ALL=C sort; printf unended >&2"), "web", []string{"MCTL_MACHINE=web"})
	equal(t, []any{passed, err}, []any{true, nil})
	equal(t, strings.Fields(strings.ReplaceAll(strings.Join(*said, " "), "output web: ", "")), []string{
		r.Lab.Dir, "MCTL_EVENT=after_destroy", "MCTL_HOME=/kept", "MCTL_LAB=shop", "MCTL_LAB_DIR=" + r.Lab.Dir, "MCTL_MACHINE=web", "unended",
	})
}

func TestAFailureIsAnErrorUnlessTheHookMayContinue(t *testing.T) {
	const message = "hook revoke failed for web: exit status 7"
	r, said := newRunner(t)
	h := revoke("exit 7")
	passed, err := r.run(t.Context(), h, "web", nil)
	equal(t, []any{passed, errors.As(err, new(*Error)), fmt.Sprint(err), len(*said)}, []any{false, true, message, 0})
	h.Continue = true
	passed, err = r.run(t.Context(), h, "web", nil)
	equal(t, []any{passed, err, *said}, []any{false, nil, []string{"warning : " + message}})
}

// withChild returns a hook that starts a child, and a function that returns once
// that child has ended, and tells whether it ever began.
func withChild(t *testing.T, r Runner) (state.Hook, func() bool) {
	path := filepath.Join(r.Lab.Dir, "fifo")
	must(0, syscall.Mkfifo(path, 0o600))
	fifo := must(os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0))
	t.Cleanup(func() { _ = fifo.Close() })
	return revoke("(exec 3>fifo; echo >&3; echo begun; exec sleep 300) & wait"), func() bool {
		must(0, fifo.SetReadDeadline(time.Now().Add(time.Minute)))
		data, err := io.ReadAll(fifo)
		if err != nil {
			t.Fatalf("the hook's child lives on: %v", err)
		}
		return len(data) > 0
	}
}

func TestATimeoutEndsTheWholeProcessGroup(t *testing.T) {
	r, _ := newRunner(t)
	h, ended := withChild(t, r)
	// On a busy host the time may be up before there is a child to end.
	for h.Timeout = 100 * time.Millisecond; h.Timeout < time.Minute; h.Timeout *= 2 {
		_, err := r.run(t.Context(), h, "web", nil)
		equal(t, fmt.Sprint(err), "hook revoke failed for web: it did not end within "+h.Timeout.String())
		if ended() {
			return
		}
	}
	t.Error("the hook never began")
}

func TestAnInterruptEndsTheGroupAndIsNotPassedOver(t *testing.T) {
	r, _ := newRunner(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Emit = func(event.Event) { cancel() }
	h, ended := withChild(t, r)
	h.Continue = true
	passed, err := r.run(ctx, h, "web", nil)
	equal(t, []any{passed, err, ended()}, []any{false, context.Canceled, true})
}

package shell

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/ssh/sshtest"
	"mctl/pkg/step/steptest"
)

func leftInTemp(b *steptest.Bench, machine string) bool {
	entries, err := os.ReadDir(b.Servers[machine].Temp)
	b.OK(err)
	return len(entries) > 0
}

func TestScriptsRunAsTheirAuthorsExpect(t *testing.T) {
	t.Parallel()
	const awkward = "a 'b' \"c\" $(echo d) `e` \\ * %s\nf"
	for name, c := range map[string]struct {
		shell      Action
		file, want string
	}{
		"bash by default":   {shell: Action{Inline: "a=(x y); echo ${a[1]}"}, want: "y\n"},
		"its interpreter":   {file: "#! /usr/bin/awk -f\nBEGIN { print 6*7 }", want: "42\n"},
		"through env":       {file: "#!/usr/bin/env sh\necho ok", want: "ok\n"},
		"CRLF and BOM":      {file: "\ufeff#!/bin/sh -e\r\nif true; then\r\necho ok\r\nfi\r\n", want: "ok\n"},
		"UTF-16":            {file: "\xff\xfee\x00c\x00h\x00o\x00 \x00\xe9\x00\r\x00\n\x00", want: "é\n"},
		"an empty stdin":    {file: "cat\necho after", want: "after\n"},
		"privileged":        {shell: Action{Inline: "echo $SUDO_USER $V", Env: map[string]string{"V": "kept"}, Privileged: true}, want: "tester kept\n"},
		"unprivileged":      {file: "echo ${SUDO_USER:-none}", want: "none\n"},
		"arguments as text": {shell: Action{Inline: `printf '<%s>' "$@"`, Args: []string{awkward, "", "-x"}}, want: "<" + awkward + "><><-x>\n"},
		"values as text": {
			shell: Action{Inline: `echo "$V $PATH $MCTL_MACHINE"`, Env: map[string]string{"V": awkward, "PATH": "/none", "MCTL_MACHINE": "other"}},
			want:  awkward + " /none a\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := steptest.New(t, "a")
			if c.file != "" {
				c.shell.Path = b.Write("script", c.file)
			}
			b.Add("shell", Kind, c.shell)
			b.Passes()
			b.Equal(b.Said(event.Output, "a"), c.want)
			if leftInTemp(b, "a") {
				t.Error("the script is left in the guest")
			}
		})
	}
}

func TestAProgramIsNoScript(t *testing.T) {
	b := steptest.New(t, "a")
	b.Add("shell", Kind, Action{Path: b.Write("program", "\x7fELF\x00")})
	b.Fails("the script is not text")
}

func TestAValueIsInNoArgumentListNoFileAndNoOtherStep(t *testing.T) {
	b, secret := steptest.New(t, "a"), rand.Text()
	b.Add("with", Kind, Action{
		Inline: `all=$(cat /proc/[0-9]*/cmdline "$TMPDIR"/* 2>/dev/null | tr -d '\0'); [[ $all = *"$SECRET"* ]] || echo hidden`,
		Env:    map[string]string{"SECRET": secret}, Privileged: true,
	})
	b.Add("without", Kind, Action{Inline: "echo ${SECRET-unset}"})
	b.Passes()
	b.Equal(b.Said(event.Output, "a"), "hidden\nunset\n")
}

func TestAnInterruptEndsTheScriptAndWhatItStarted(t *testing.T) {
	b := steptest.New(t, "a")
	b.Add("stubborn", Kind, Action{Inline: `trap '' TERM; sleep 300 & echo $$ $!; wait`})
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- b.Provision(ctx) }()
	sshtest.Eventually(t, "it prints", func() bool { return b.Said(event.Output, "a") != "" })
	interrupt()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for pid := range strings.FieldsSeq(b.Said(event.Output, "a")) {
		sshtest.Eventually(t, "process "+pid+" ends", func() bool {
			line, _ := os.ReadFile("/proc/" + pid + "/cmdline") // a zombie has none
			return len(line) == 0
		})
	}
	if b.Equal(b.Had(), "a="); leftInTemp(b, "a") {
		t.Error("the script is left in the guest")
	}
}

func TestARebootWaitsForANewBootAndThenForReadiness(t *testing.T) {
	b := steptest.New(t, "a")
	server := b.Servers["a"]
	// After the command, the old boot answers twice more.
	server.Program("reboot", `echo "$SUDO_USER" >asked`)
	server.Program("cat", `[ ! -e asked ] || printf . >>polls; if [ "$(/bin/cat polls)" = ... ]; then echo new; else echo old; fi`)
	var pollsWhenAwaited []byte
	b.AwaitReady = func() (err error) {
		pollsWhenAwaited, err = os.ReadFile(server.Home + "/polls")
		return err
	}
	b.Add("upgrade", Kind, Action{Inline: "[ ! -e asked ]", Reboot: true})
	b.Passes()
	b.Equal(b.Read(server.Home, "asked")+string(pollsWhenAwaited), "tester\n...")
	b.Equal(b.Had(), "a=upgrade")
}

func TestARebootThatDoesNotHappenFailsTheStep(t *testing.T) {
	b := steptest.New(t, "a")
	b.Add("reboot", Kind, Action{Reboot: true})
	b.Fails("`reboot` failed: exit status 1: not in a test")

	b.Servers["a"].Program("reboot", "true")
	b.File.Machines[0].BootTimeout = 2 * time.Second
	b.Fails("not back from its reboot after 2s")
	b.Equal(b.Had(), "a=")
}

func TestAScriptThatItsOwnRebootCutsOffPassesOnlyWithANewBoot(t *testing.T) {
	b := steptest.New(t, "a")
	b.Servers["a"].Program("cat", `if [ -e rebooted ]; then echo new; else echo old; fi`)
	b.AwaitReady = func() error { return nil }
	step := b.Add("upgrade", Kind, Action{Inline: "exit 143", Reboot: true})
	b.File.Machines[0].BootTimeout = time.Second
	b.Fails("and no reboot followed")

	step.Action = Action{Inline: "touch rebooted; exit 128", Reboot: true} // as git fails
	b.Fails("128")
	b.Servers["a"].Program("cat", `if [ -e again ]; then echo new; else echo old; fi`)

	step.Action, b.File.Machines[0].BootTimeout = Action{Inline: "touch again; exit 143", Reboot: true}, 2*time.Minute
	b.Passes()
	b.Equal(b.Had(), "a=upgrade")
}

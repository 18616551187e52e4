package provision

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh/sshtest"
)

func (b *bench) leftInTemp(machine string) bool {
	entries, err := os.ReadDir(b.servers[machine].Temp)
	b.check(err)
	return len(entries) > 0
}

func TestScriptsRunAsTheirAuthorsExpect(t *testing.T) {
	t.Parallel()
	const awkward = "a 'b' \"c\" $(echo d) `e` \\ * %s\nf"
	for name, c := range map[string]struct {
		shell      machinefile.Shell
		file, want string
	}{
		"bash by default":   {shell: machinefile.Shell{Inline: "a=(x y); echo ${a[1]}"}, want: "y\n"},
		"its interpreter":   {file: "#! /usr/bin/awk -f\nBEGIN { print 6*7 }", want: "42\n"},
		"through env":       {file: "#!/usr/bin/env sh\necho ok", want: "ok\n"},
		"CRLF and BOM":      {file: "\ufeff#!/bin/sh -e\r\nif true; then\r\necho ok\r\nfi\r\n", want: "ok\n"},
		"UTF-16":            {file: "\xff\xfee\x00c\x00h\x00o\x00 \x00\xe9\x00\r\x00\n\x00", want: "é\n"},
		"an empty stdin":    {file: "cat\necho after", want: "after\n"},
		"privileged":        {shell: machinefile.Shell{Inline: "echo $SUDO_USER $V", Env: map[string]string{"V": "kept"}, Privileged: true}, want: "tester kept\n"},
		"unprivileged":      {file: "echo ${SUDO_USER:-none}", want: "none\n"},
		"arguments as text": {shell: machinefile.Shell{Inline: `printf '<%s>' "$@"`, Args: []string{awkward, "", "-x"}}, want: "<" + awkward + "><><-x>\n"},
		"values as text": {
			shell: machinefile.Shell{Inline: `echo "$V $PATH $MCTL_MACHINE"`, Env: map[string]string{"V": awkward, "PATH": "/none", "MCTL_MACHINE": "other"}},
			want:  awkward + " /none a\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t, "a")
			if c.file != "" {
				c.shell.Path = b.write("script", c.file)
			}
			b.add(machinefile.Step{Name: "shell", Shell: &c.shell})
			b.check(b.provision(t.Context()))
			b.equal(b.said(event.Output, "a"), c.want)
			if b.leftInTemp("a") {
				t.Error("the script is left in the guest")
			}
		})
	}
}

func TestAProgramIsNoScript(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.add(machinefile.Step{Name: "shell", Shell: &machinefile.Shell{Path: b.write("program", "\x7fELF\x00")}})
	b.fails("the script is not text")
}

func TestAValueIsInNoArgumentListNoFileAndNoOtherStep(t *testing.T) {
	t.Parallel()
	b, secret := newBench(t, "a"), rand.Text()
	b.add(machinefile.Step{Name: "with", Shell: &machinefile.Shell{
		Inline: `all=$(cat /proc/[0-9]*/cmdline "$TMPDIR"/* 2>/dev/null | tr -d '\0'); [[ $all = *"$SECRET"* ]] || echo hidden`,
		Env:    map[string]string{"SECRET": secret}, Privileged: true,
	}})
	b.inline("without", "echo ${SECRET-unset}")
	b.check(b.provision(t.Context()))
	b.equal(b.said(event.Output, "a"), "hidden\nunset\n")
}

func TestAnInterruptEndsTheScriptAndWhatItStarted(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.inline("stubborn", `trap '' TERM; sleep 300 & echo $$ $!; wait`)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- b.provision(ctx) }()
	sshtest.Eventually(t, "it prints", func() bool { return b.said(event.Output, "a") != "" })
	interrupt()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for pid := range strings.FieldsSeq(b.said(event.Output, "a")) {
		sshtest.Eventually(t, "process "+pid+" ends", func() bool {
			line, _ := os.ReadFile("/proc/" + pid + "/cmdline") // a zombie has none
			return len(line) == 0
		})
	}
	if b.equal(b.had(), "a="); b.leftInTemp("a") {
		t.Error("the script is left in the guest")
	}
}

func TestARebootWaitsForANewBootAndThenForReadiness(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	server := b.servers["a"]
	// After the command, the old boot answers twice more.
	server.Program("reboot", `echo "$SUDO_USER" >asked`)
	server.Program("cat", `[ ! -e asked ] || printf . >>polls; if [ "$(/bin/cat polls)" = ... ]; then echo new; else echo old; fi`)
	var pollsWhenAwaited []byte
	b.awaitReady = func() (err error) {
		pollsWhenAwaited, err = os.ReadFile(server.Home + "/polls")
		return err
	}
	b.inline("upgrade", "[ ! -e asked ]").Shell.Reboot = true
	b.check(b.provision(t.Context()))
	b.equal(b.read(server.Home, "asked")+string(pollsWhenAwaited), "tester\n...")
	b.equal(b.had(), "a=upgrade")
}

func TestARebootThatDoesNotHappenFailsTheStep(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.add(machinefile.Step{Name: "reboot", Shell: &machinefile.Shell{Reboot: true}})
	b.fails("`reboot` failed: exit status 1: not in a test")

	b.servers["a"].Program("reboot", "true")
	b.Lab.Machines[0].BootTimeout = 2 * time.Second
	b.fails("not back from its reboot after 2s")
	b.equal(b.had(), "a=")
}

func TestAScriptThatItsOwnRebootCutsOffPassesOnlyWithANewBoot(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.servers["a"].Program("cat", `if [ -e rebooted ]; then echo new; else echo old; fi`)
	b.awaitReady = func() error { return nil }
	step := b.inline("upgrade", "exit 143")
	step.Shell.Reboot, b.Lab.Machines[0].BootTimeout = true, time.Second
	b.fails("and no reboot followed")

	step.Shell.Inline = "touch rebooted; exit 128" // as git fails
	b.fails("128")
	b.servers["a"].Program("cat", `if [ -e again ]; then echo new; else echo old; fi`)

	step.Shell.Inline, b.Lab.Machines[0].BootTimeout = "touch again; exit 143", 2*time.Minute
	b.check(b.provision(t.Context()))
	b.equal(b.had(), "a=upgrade")
}

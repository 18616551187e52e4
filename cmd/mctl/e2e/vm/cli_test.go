//go:build realvm

package vm

import (
	"os"
	"testing"
)

func TestUpGoesOnWhenItsReaderLeavesAndLogsDoesNot(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {web: }\n")
	unread := func(args ...string) string {
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		reader.Close()
		defer writer.Close()
		command := l.program("mctl", args...)
		command.Stdout, command.Stderr = writer, writer
		_ = command.Run()
		return command.ProcessState.String()
	}
	equal(t, "how up ended", unread("up", "--json"), "exit status 3")
	// On a busy host, time can run out before the machine has even started.
	eventually(t, "an unread up has started the machine", func() bool {
		return l.status()["web"].State == "running" || unread("up", "--json") != "exit status 3"
	})
	equal(t, "the machine", l.status()["web"].State, "running")
	equal(t, "how logs ended", unread("logs", "--follow"), "signal: broken pipe")
	equal(t, "how status ended", unread("status"), "signal: broken pipe")
}

func TestSnapshotsAreCompleted(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, "machines: {web: }\n")
	l.startBlank()
	l.run("halt", "-f")
	l.run("snapshot", "save", "clean")
	// Completion offers nothing rather than wait for a busy daemon.
	eventually(t, "the snapshot is offered", func() bool { return l.run("__complete", "snapshot", "restore", "") == "clean\n:4" })
	equal(t, "the offers after the name", l.run("__complete", "snapshot", "delete", "clean", "w"), "web\n:4")
}

package vagrantfile

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

//go:embed standin/*.rb
var standIn embed.FS

// A recording is what standin/main.rb writes.
type recording struct {
	Error string
	Lab   *recordedLab
	Notes []struct {
		At   Place
		Text string
	}
	Variables []variable
	Secrets   []secret
}

type recordedLab struct {
	At       Place  // of Vagrant.configure
	Serial   *Place // where the file turns parallel boot off
	Machines []struct {
		Name    string
		At      Place
		Options *value
		Calls   []call // those for all machines, then its own, then its provider's
	}
}

// A call is an assignment, whose path ends in "=", or a method call.
type call struct {
	Path  string
	Args  []*value
	At    Place
	Scope int64 // tells the blocks apart
	Body  []call
}

// arg returns a copy of an argument, or nil.
func (c call) arg(i int) *value {
	if i < 0 || i >= len(c.Args) {
		return nil
	}
	return c.Args[i].cloneAt(c.At)
}

// options returns a copy of the call's keyword arguments, with what its block
// assigned.
func (c call) options() *value {
	options := c.arg(len(c.Args) - 1)
	if !options.is(mapping) {
		options = newMap(c.At)
	}
	for _, inner := range c.Body {
		options.assign(inner)
	}
	return options
}

func record(ctx context.Context, o Options) (recording, error) {
	var rec recording
	ruby, err := findRuby()
	if err != nil {
		return rec, err
	}
	dir, err := os.MkdirTemp("", "mctl-import-")
	if err != nil {
		return rec, err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, standIn); err != nil {
		return rec, err
	}
	result := filepath.Join(dir, "result.json")
	command := exec.CommandContext(ctx, ruby, "-W0", "-EUTF-8", filepath.Join(dir, "standin", "main.rb"), o.File, result)
	command.Dir, command.Env = filepath.Dir(o.File), o.Environ
	command.Stdout, command.Stderr = o.Output, o.Output
	if o.Terminal != nil {
		command.Stdin = o.Terminal
	}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = 2 * time.Second
	// A daemon that the file has started may keep the output open.
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return rec, fmt.Errorf("running %s with %s: %w", o.File, ruby, err)
	}
	data, err := os.ReadFile(result)
	if err == nil {
		err = json.Unmarshal(data, &rec)
	}
	if err != nil {
		return rec, fmt.Errorf("reading what %s recorded: %w", ruby, err)
	}
	if rec.Error != "" {
		return rec, Error(rec.Error)
	}
	return rec, nil
}

// findRuby looks on PATH, and then where Vagrant's installers put their own.
func findRuby() (string, error) {
	candidates := []string{"ruby"}
	if vagrant, err := exec.LookPath("vagrant"); err == nil {
		if vagrant, err = filepath.EvalSymlinks(vagrant); err == nil {
			candidates = append(candidates, filepath.Join(vagrant, "../../embedded/bin/ruby"))
		}
	}
	for _, candidate := range append(candidates, "/opt/vagrant/embedded/bin/ruby") {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", errors.New("a Vagrantfile is a Ruby program, and there is no ruby on PATH or in an installed Vagrant: install Ruby, as with `apt install ruby`")
}

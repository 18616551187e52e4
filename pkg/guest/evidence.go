package guest

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"mctl/pkg/ssh"
)

// Evidence gives take each of a running guest's logs, and each file that a pattern matches. Those
// are named files/PATH. It goes on without root where it cannot have that.
func (l Lab) Evidence(ctx context.Context, name string, patterns []string, take func(name string, content io.Reader) error) error {
	g, err := l.Guest(name)
	if err != nil {
		return err
	}
	client, err := g.Login(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	return g.evidence(ctx, client, patterns, take)
}

// EvidenceOfCopy is Evidence for a machine's copy that has just been started.
func (g Guest) EvidenceOfCopy(ctx context.Context, patterns []string, take func(name string, content io.Reader) error) error {
	// A login is enough. The rest of the boot may wait for a network, or for what has made the machine fail.
	w, err := g.awaitCopy(ctx, func(string) {}, func(*wait, context.Context) error { return nil })
	if err != nil {
		return err
	}
	defer w.disconnect()
	return g.evidence(ctx, w.client, patterns, take)
}

func (g Guest) evidence(ctx context.Context, client *ssh.Client, patterns []string, take func(string, io.Reader) error) error {
	shell := AsRoot(g.Record.User, ssh.JobShell)
	if _, err := client.Output(ctx, AsRoot(g.Record.User, "true"), ""); err != nil {
		shell = ssh.JobShell
	}
	return readEvidence(ctx, client, shell, patterns, take)
}

func readEvidence(ctx context.Context, client *ssh.Client, shell string, patterns []string, take func(string, io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	archive, out := io.Pipe()
	job := ssh.ScriptJob("#!/bin/sh\n"+newPart("evidence").text(), patterns)
	job.Stdout = out
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		// tar fails over a log that grows meanwhile, so its status counts only if the archive is cut short.
		_ = out.CloseWithError(client.RunJob(ctx, shell, job))
	}()
	defer func() {
		cancel()
		_ = archive.Close()
		<-ended
	}()
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		name := path.Join("files", path.Clean("/"+header.Name))
		if strings.HasPrefix(path.Base(path.Dir(name)), "mctl-evidence.") {
			name = path.Base(name)
		}
		if err := take(name, files); err != nil {
			return err
		}
	}
}

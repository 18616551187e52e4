// Command mctl boots a lab of virtual machines on libvirt and provisions it
// with Ansible.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"mctl/pkg/cli"
	"mctl/pkg/relay"
)

func main() {
	ctx := untilSignal()
	if len(os.Args) > 1 && os.Args[1] == relay.Command {
		if err := relay.Main(ctx); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(cli.Run(ctx, cli.Process{
		Args: os.Args[1:], Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		// Not signal.Ignore, which the programs that mctl starts would inherit.
		IgnoreClosedPipes: func() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) },
	}))
}

// untilSignal returns a context that the first signal ends. The second ends the
// process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		<-signals
		cancel()
		// timeout(1) sends its signal twice: to the process, and to the process's group.
		for first := time.Now(); time.Since(first) < 500*time.Millisecond; {
			<-signals
		}
		os.Exit(cli.ExitInterrupted)
	}()
	return ctx
}

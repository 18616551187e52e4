package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/state"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
)

func (a *app) testCommand() *cobra.Command {
	var t lab.TestOptions
	var junit string
	command := &cobra.Command{
		Use:   "test [-- COMMAND...]",
		Short: "Make a lab of its own, verify it, and destroy it",
		Long: `Brings up a new instance, and runs the machinefile's verify steps and then COMMAND on
this host. That gets MCTL_INSTANCE, MCTL_INVENTORY and MCTL_SSH_CONFIG. After a failure
it collects the evidence. It destroys the lab in any case, also after a signal.
It exits 4 if a step or the command fails.`,
		Example: `  mctl test
  mctl test --cache --idempotent --junit report.xml --artifacts evidence
  mctl test -- pytest tests/`,
		Args: func(command *cobra.Command, args []string) error {
			if own, _ := splitAtDash(command, args); len(own) > 0 {
				return errors.New("put the command after --, as in `mctl test -- pytest`")
			}
			return nil
		},
	}
	cacheUse := cacheFlags(command)
	command.RunE = a.withOptions(func(ctx context.Context, o lab.Options, args []string) error {
		a.IgnoreClosedPipes()
		t.Command, t.Up.Cache = args, cacheUse()
		if t.Artifacts != "" {
			t.Artifacts = o.Abs(t.Artifacts)
		}
		view, report := a.view(ui.Options{JSON: a.json, Heartbeat: true}), ui.NewJUnit("mctl")
		defer view.Close()
		o.Emit, t.Part = report.Tap(view.Emit), report.Part
		if junit == "" {
			return lab.Test(ctx, o, t)
		}
		// First without a case, so that a path that cannot be written is found now.
		started := time.Now()
		if err := writeJUnit(o.Abs(junit), report, started); err != nil {
			return usage.Wrap(err)
		}
		failure := lab.Test(ctx, o, t)
		if failure != nil && !report.Failed() {
			report.Part("test")(failure)
		}
		return errors.Join(failure, writeJUnit(o.Abs(junit), report, started))
	})
	flags := command.Flags()
	flags.StringVar(&junit, "junit", "", "write a JUnit report to `FILE`")
	flags.StringVar(&t.Artifacts, "artifacts", "", "put the evidence of a failure into `DIR` (default: .mctl/artifacts/INSTANCE)")
	flags.BoolVar(&t.Keep, "keep", false, "leave the lab running")
	flags.BoolVar(&t.Idempotent, "idempotent", false, "run the Ansible steps again, and fail if a task changes anything")
	flags.BoolVar(&t.Up.Warm, "warm", false, "clone new machines from a template that has booted already")
	overcommitFlag(command, &t.Up.Overcommit)
	accelerateFlag(command, &t.Up.Provision.Accelerate)
	return command
}

func writeJUnit(path string, report *ui.JUnit, started time.Time) error {
	text, err := report.XML(time.Since(started))
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(state.ReportHeading+string(text)+"\n"), 0o644)
}

func (a *app) collectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "collect DIR",
		Short: "Copy the machines' logs and the last run's files into a folder",
		Long: `Takes each machine's console, journal or syslog, kernel log, cloud-init logs and the
files under the machinefile's collect. A machine that is down yields its console.
Private keys are left out.`,
		Example: `  mctl collect evidence`,
		Args:    cobra.ExactArgs(1),
		RunE: a.withEvents(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Collect(ctx, f, lab.CollectOptions{Dir: f.Abs(args[0])})
		}),
	}
}

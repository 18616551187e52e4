package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"mctl/pkg/evidence"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/tasks"
	"mctl/pkg/usage"
)

// TestOptions are the choices of a test. Its paths are absolute.
type TestOptions struct {
	Up UpOptions
	// Idempotent runs the Ansible steps again, and fails if they change anything.
	Idempotent bool
	// Command runs on the host once the lab is verified.
	Command []string
	Keep    bool
	// Artifacts is where the evidence of a failure goes, if not into the state folder.
	Artifacts string
	// JUnit is where a report goes, if one is wanted.
	JUnit string
	// SaveFailure is the location to which the lab is exported if the test fails.
	SaveFailure string
}

// A test is one under way.
type test struct {
	TestOptions
	report *evidence.JUnit
	mask   evidence.Mask
}

// Test makes a lab of its own, verifies it and destroys it, whatever happens in between. Its instance is the
// one that the options name, or else a new one.
func Test(ctx context.Context, o Options, options TestOptions) error {
	t := &test{TestOptions: options, report: evidence.NewJUnit("mctl")}
	if t.JUnit == "" {
		return t.run(ctx, o)
	}
	// First without a case, so that a path that cannot be written is found now.
	if err := t.report.Save(t.JUnit, t.mask); err != nil {
		return usage.Wrap(err)
	}
	o.Emit = t.report.Tap(o.Emit)
	failure := t.run(ctx, o)
	if failure != nil && !t.report.Failed() {
		t.report.Part("test")(failure)
	}
	return errors.Join(failure, t.report.Save(t.JUnit, t.mask))
}

func (t *test) run(ctx context.Context, o Options) error {
	if name := o.Getenv(InstanceVariable); name == "" || name == state.DefaultInstance {
		o = o.WithInstance("test-" + NewID()[:6])
	}
	f, err := Load(o)
	if err != nil {
		return err
	}
	t.mask = evidence.NewMask(evidence.Fingerprints(f.File.Secrets()))
	targets, err := checkTest(ctx, f, t.TestOptions)
	if err != nil {
		return err
	}
	if t.SaveFailure, err = checkSaveFailure(f, t.SaveFailure, t.Up.Unencrypted); err != nil {
		return err
	}
	removeAbandonedTests(ctx, f)
	claim, err := claimInstance(f)
	if err != nil {
		return err
	}
	defer claim.Release()

	failure := runTest(ctx, f, targets, t)
	record, _ := f.State.Lab()
	if record.ID == "" { // it was refused before anything was made
		return errors.Join(failure, claim.Remove())
	}
	// The vaults' values are known only now, and go with the lab's state.
	if t.mask, err = f.mask(); err != nil {
		t.report, failure = evidence.NewJUnit("mctl"), errors.Join(failure, err)
	}
	var dir, exported string
	if failure != nil {
		exported = saveFailure(ctx, f, t.SaveFailure, "", t.Up.Unencrypted)
		dir = collectEvidence(ctx, f, t.Artifacts)
	}
	if t.Keep {
		f.Emit.Notice("the lab is kept: `mctl --instance %s ssh MACHINE` gets in, and `mctl --instance %[1]s destroy` removes it", f.State.Name())
		err = claim.Keep()
	} else {
		// A first signal has ended ctx. A second ends the process, and leaves the lab to the next test.
		done := t.report.Part("destroy")
		err = destroyTest(context.WithoutCancel(ctx), f, claim, DestroyOptions{})
		done(err)
		err = errors.Join(err, ctx.Err())
	}
	if failure != nil {
		left, _ := f.State.Lab()
		failure = testFailure{failure, dir, exported, left.ID == ""}
	}
	return errors.Join(failure, err)
}

// checkTest returns the machines of the test. It finds missing files and programs before there is any side effect.
func checkTest(ctx context.Context, f Folder, t TestOptions) ([]string, error) {
	_, targets, err := checkUp(ctx, f, t.Up)
	for _, step := range f.File.Verify {
		// A step on machines that do not start by themselves must not pass for having run on none.
		if err == nil && !slices.ContainsFunc(step.Hosts, func(name string) bool { return slices.Contains(targets, name) }) {
			t.Up.Targets = slices.Concat(targets, step.Hosts)
			_, targets, err = checkUp(ctx, f, t.Up)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := evidence.CheckFolder(cmp.Or(t.Artifacts, f.State.ArtifactsDir())); err != nil {
		return nil, err
	}
	if len(t.Command) > 0 {
		if err := CheckHostCommand(ctx, f, t.Command); err != nil {
			return nil, usage.Wrap(err)
		}
	}
	return targets, f.checkHostFor(ctx, t.Up.Provision.Apply(f.File.Verify))
}

func claimInstance(f Folder) (state.Claim, error) {
	if err := state.At(f.File.Dir).CheckOwner(); err != nil {
		return state.Claim{}, usage.Wrap(err)
	}
	if record, err := f.State.Lab(); err != nil || record.ID != "" {
		return state.Claim{}, usage.Errorf("instance %s has a lab already, which a test would destroy: name another, or none", f.State.Name())
	}
	claim, err := f.State.ClaimForTest()
	if err != nil {
		return claim, fmt.Errorf("instance %s: %w", f.State.Name(), err)
	}
	return claim, nil
}

func removeAbandonedTests(ctx context.Context, f Folder) {
	for _, claim := range f.State.Abandoned() {
		f.Emit.Notice("removing instance %s, whose test was killed", claim.Instance())
		o := f.WithInstance(claim.Instance())
		if record, _ := f.State.Instance(claim.Instance()).Lab(); record.ID != "" {
			o.URI, o.Machinefile = record.Site.URI, filepath.Join(f.File.Dir, record.File)
		}
		other, err := Salvage(o)
		if err == nil {
			// The checkout is another job's by now, and must not get the killed test's files.
			err = destroyTest(ctx, other, claim, DestroyOptions{NoSync: true})
		}
		if claim.Release(); err != nil && ctx.Err() == nil {
			f.Emit.Warn("instance %s stays: %v", claim.Instance(), err)
		}
	}
}

func destroyTest(ctx context.Context, f Folder, claim state.Claim, o DestroyOptions) error {
	f.Wait = true // for an mctl that the host command has started
	o.Confirm, o.Discard = func([]string) error { return nil }, true
	failure := Destroy(ctx, f, o)
	if failure != nil { // a hook that fails must not keep the lab
		o.NoHooks = true
		if err := Destroy(ctx, f, o); err != nil {
			return err
		}
	}
	return errors.Join(failure, claim.Remove())
}

func runTest(ctx context.Context, f Folder, targets []string, t *test) error {
	done := t.report.Part("up")
	l, err := Open(ctx, f, Create)
	if err != nil {
		done(err)
		return err
	}
	if t.SaveFailure != "" {
		_, err = l.mover("--save-failure")
	}
	if err == nil {
		err = l.up(ctx, targets, t.Up)
	}
	done(err)
	if err == nil {
		err = l.verify(ctx, targets, t)
	}
	environ := l.hooks().Environ
	l.Close() // so that the command can change the lab
	if err != nil || len(t.Command) == 0 {
		return err
	}
	done = t.report.Part("command")
	err = RunHostCommand(ctx, f, environ, t.Command)
	done(err)
	return err
}

// verify runs the steps that only a test runs, one at a time, so that each is a part of its own.
func (l *Lab) verify(ctx context.Context, targets []string, t *test) error {
	run := func(part string, s machinefile.Step, noChange bool) error {
		done := t.report.Part(part)
		timings, err := l.runUnrecorded(ctx, s, targets, step.Options{Accelerate: t.Up.Provision.Accelerate, NoChange: noChange})
		done(err)
		for _, timing := range timings {
			timing.Name = part
			l.timings = append(l.timings, timing)
		}
		return err
	}
	defer func() { l.saveTimings(time.Since(l.started), l.roster) }()
	for _, s := range l.File.Steps {
		if t.Idempotent && step.IsTunable(s) && s.Run != machinefile.RunNever {
			if err := run("idempotent "+s.Name, s, true); err != nil {
				return err
			}
		}
	}
	for _, s := range l.File.Verify {
		if err := run(s.Name, s, false); err != nil {
			return err
		}
	}
	return nil
}

// A testFailure is an error whose advice may be about a lab that is gone.
type testFailure struct {
	error
	evidence  string
	exported  string // the line about --save-failure
	destroyed bool
}

func (e testFailure) Unwrap() error { return e.error }

func (e testFailure) Error() string {
	text := e.error.Error()
	if s, failed := errors.AsType[*step.Error](e.error); failed && e.destroyed {
		text = fmt.Sprintf("step %s failed: %v", s.Step, s.Err)
	}
	if text += "\n  The evidence is in " + e.evidence; e.destroyed {
		text += "\n  The test has destroyed its lab. With --keep it stays."
	}
	if e.exported != "" {
		text += "\n  " + e.exported
	}
	return text
}

// collectEvidence returns the folder of the evidence: the one that the user has named, or one in the state folder.
func collectEvidence(ctx context.Context, f Folder, dir string) string {
	if dir == "" {
		dir = f.State.ArtifactsDir()
		defer evidence.Trim(filepath.Dir(dir))
	}
	// After a signal, a CI runner gives only seconds, and the lab has yet to be destroyed.
	interrupted := ctx.Err() != nil
	if interrupted {
		var cancel context.CancelFunc
		ctx, cancel = tasks.Cleanup(ctx, 3*time.Second)
		defer cancel()
	}
	if err := Collect(ctx, f, CollectOptions{Dir: dir, EarlierRuns: true, NoLogin: interrupted}); err != nil && ctx.Err() == nil {
		f.Emit.Warn("collecting the evidence: %v", err)
	}
	return dir
}

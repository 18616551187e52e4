package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/evidence"
	"mctl/pkg/machinefile"
)

// An Outcome is how a leg or a scenario has ended.
type Outcome string

// The outcomes.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// A TestResult is that of one scenario or, without one, of provisioning and verifying a leg.
type TestResult struct {
	// Variables are the leg's, each as NAME=VALUE.
	Variables []string
	Scenario  string
	Outcome   Outcome
	Elapsed   time.Duration
	// Reason says in one line why it has not passed.
	Reason string
	// Mask hides the lab's secrets, for a text that is kept.
	Mask evidence.Mask
}

// Subject says what was tested in the leg.
func (r TestResult) Subject() string { return cmp.Or(r.Scenario, "up and verify") }

// A testPart is one row of a test's table and one suite of its report. One goroutine at a time works on it.
type testPart struct {
	TestResult
	steps     []machinefile.Step // of a scenario
	artifacts string             // empty for the state folder
	suite     *evidence.Suite
	// scope is empty if the test has no other part.
	scope   string
	emit    event.Sink
	started time.Time
	err     error
	// left says what is left of its lab, if anything.
	left string
}

func (t *test) addPart(g *leg, s machinefile.Scenario, artifacts string, mask evidence.Mask) *testPart {
	p := &testPart{TestResult: TestResult{Variables: g.variables, Scenario: s.Name, Mask: mask}, steps: s.Steps, artifacts: artifacts}
	p.suite = t.report.Suite(strings.TrimSpace(strings.Join(slices.Concat([]string{"mctl"}, g.variables, []string{s.Name}), " ")), mask)
	p.emit = p.suite.Tap(g.Emit)
	t.parts = append(t.parts, p)
	return p
}

func (p *testPart) title() string {
	return strings.Join(append(slices.Clip(p.Variables), p.Subject()), " ")
}

func (p *testPart) begin() {
	if p.started = time.Now(); p.scope != "" {
		p.emit(event.Event{Kind: event.Begin})
	}
}

// do runs one case of the part. After a failure, the others are skipped.
func (p *testPart) do(name string, work func() error) {
	if p.err != nil {
		p.suite.Skip(name, "an earlier case has failed")
		return
	}
	done := p.suite.Part(name)
	p.err = work()
	done(p.err)
}

// learnSecrets is for the end of the part, since the vaults' values are known only then, and go with the lab's state.
func (p *testPart) learnSecrets(f Folder) {
	mask, err := f.mask()
	if err != nil {
		p.suite.DropCases()
	}
	p.Mask, p.err = mask, errors.Join(p.err, err)
	p.suite.SetMask(mask)
}

func (p *testPart) end() {
	var text string
	if p.Outcome, p.Elapsed = Passed, time.Since(p.started); p.err != nil {
		p.Outcome, text = Failed, evidence.Describe(p.err)
		p.Reason, _, _ = strings.Cut(p.Mask.Text(text), "\n")
		if !p.suite.Failed() {
			p.suite.Part("test")(p.err)
		}
	}
	if p.scope != "" {
		p.emit(event.Event{Kind: event.End, Name: string(p.Outcome), Message: text, Elapsed: p.Elapsed})
	}
}

// skip ends a part that has not begun.
func (p *testPart) skip(why string, steps []machinefile.Step) {
	p.Outcome, p.Reason = Skipped, why
	p.suite.Skip("up", why)
	for _, s := range steps {
		p.suite.Skip(s.Name, why)
	}
	if p.begin(); p.scope != "" {
		p.emit(event.Event{Kind: event.End, Name: string(Skipped), Message: why})
	}
}

// An InterruptedTest says what a test has left that was ended by a signal.
type InterruptedTest struct{ Left []string }

func (e InterruptedTest) Error() string {
	return "interrupted; " + cmp.Or(strings.Join(e.Left, "; "), "the test has left no lab")
}

// failedParts is the error of a test with several parts, each of which has told of its own.
type failedParts struct {
	errs  []error
	total int
	left  []string
}

func (e failedParts) Unwrap() []error { return e.errs }

func (e failedParts) Error() string {
	return strings.Join(append([]string{fmt.Sprintf("%d of the test's %d parts failed", len(e.errs), e.total)}, e.left...), "; ")
}

func (t *test) sumUp(ctx context.Context) (results []TestResult, failure error) {
	failed := failedParts{total: len(t.parts)}
	for _, p := range t.parts {
		if results = append(results, p.TestResult); p.err != nil {
			failed.errs = append(failed.errs, p.err)
		}
		if p.left != "" {
			failed.left = append(failed.left, p.left)
		}
	}
	if len(t.parts) == 1 {
		failure = t.parts[0].err
	} else if len(failed.errs) > 0 {
		failure = failed
	}
	if ctx.Err() != nil {
		failure = errors.Join(failure, InterruptedTest{failed.left})
	}
	return results, failure
}

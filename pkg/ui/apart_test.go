package ui

import (
	"strings"
	"testing"

	"mctl/pkg/event"
)

func TestScopesAreShownOneAfterAnotherAndTheFirstAsItGoes(t *testing.T) {
	var out strings.Builder
	view := New(Options{Stdout: &out, Stderr: &out})
	in := event.Sink(view.Emit).Within
	for _, scope := range []string{"a", "b", "c"} {
		in(scope)(event.Event{Kind: event.Begin})
		in(scope).Notice("of %s", scope)
	}
	in("c")(event.Event{Kind: event.End, Name: "failed", Message: "why"})
	in("a").Notice("more of a")
	const soFar = "\n=== a\nof a\nmore of a\n"
	if out.String() != soFar {
		t.Errorf("got %q", out.String())
	}
	in("a")(event.Event{Kind: event.End, Name: "passed"})
	view.Close()
	if want := soFar + "--- a: passed (0.0s)\n\n=== c\nof c\n--- c: failed (0.0s)\nwhy\n\n=== b\nof b\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}

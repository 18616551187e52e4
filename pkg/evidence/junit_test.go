package evidence

import (
	"encoding/xml"
	"errors"
	"os"
	"strings"
	"testing"

	"mctl/pkg/event"
)

func TestAJUnitReportIsValidWhateverTheStepsPrint(t *testing.T) {
	all := new(JUnit)
	report := all.Suite("mctl", Mask{})
	emit := report.Tap(event.Discard)
	done := report.Part("up")
	emit(event.Event{Kind: event.Output, Message: strings.Repeat("é", keptOutput) + "!"})
	done(nil)
	done = report.Part(`<"odd">`)
	emit(event.Event{Kind: event.Output, Machine: "web", Message: "\x1b[31m]]></testcase>\x00\xff & more\x1b[0m\n"})
	done(errors.New("it <failed>\x01\n  advice"))
	path := t.TempDir() + "/reports/junit.xml"
	check(t, all.Save(path))
	text, err := os.ReadFile(path)
	var read struct {
		Suite junitSuite `xml:"testsuite"`
	}
	if err := errors.Join(err, xml.Unmarshal(text, &read)); err != nil || read.Suite.Tests != 2 || read.Suite.Failures != 1 {
		t.Fatalf("got %.300s, %v", text, err)
	}
	first, second := read.Suite.Cases[0], read.Suite.Cases[1]
	equal(t, second.Name+second.Failure.Message+second.Output, "<\"odd\">it <failed>\uFFFDweb: ]]></testcase>\uFFFD\uFFFD & more\n")
	if first.Failure != nil || !strings.HasSuffix(first.Output, "é!") || len(first.Output) > keptOutput+2 {
		t.Errorf("the first case has %d bytes of output, and %v", len(first.Output), first.Failure)
	}
}

func TestAJUnitReportHasNoSecretAndOnlyItsOwnerCanReadIt(t *testing.T) {
	const secret = "plum<7731>orchid"
	all, path := new(JUnit), t.TempDir()+"/junit.xml"
	report := all.Suite("mctl", maskOf("password", secret))
	emit, done := report.Tap(event.Discard), report.Part("log in with "+secret)
	// The start of the output is dropped in the middle of a secret, and another comes in two writes and in colour.
	tail := "plum<77\x1b[0m31>orchid\n"
	for _, text := range []string{secret + "\n", strings.Repeat("\n", keptOutput-len(tail)-len("orchid\n")), tail[:4], tail[4:]} {
		emit(event.Event{Kind: event.Output, Message: text})
	}
	done(errors.New(secret + " was refused"))
	check(t, errors.Join(os.WriteFile(path, nil, 0o644), all.Save(path)))
	if text := read(t, path); strings.Contains(text, "orchid") || !strings.Contains(text, `message="*** was refused"`) {
		t.Errorf("got %.400s", text)
	}
	equal(t, modeOf(t, path), "-rw-------")
}

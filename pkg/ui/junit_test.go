package ui

import (
	"encoding/xml"
	"errors"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
)

func TestAJUnitReportIsValidWhateverTheStepsPrint(t *testing.T) {
	report := NewJUnit("mctl")
	emit := report.Tap(event.Discard)
	done := report.Part("up")
	emit(event.Event{Kind: event.Output, Message: strings.Repeat("é", keptOutput) + "!"})
	done(nil)
	done = report.Part(`<"odd">`)
	emit(event.Event{Kind: event.Output, Machine: "web", Message: "\x1b[31m]]></testcase>\x00\xff & more\x1b[0m\n"})
	done(errors.New("it <failed>\x01\n  advice"))
	text, err := report.XML(time.Second)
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

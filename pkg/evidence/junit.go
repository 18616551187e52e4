package evidence

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"mctl/pkg/event"
)

// keptOutput is how much of a part's output a report keeps, from the end.
const keptOutput = 1 << 20

// A JUnit is the report of one test. The zero value has no suite.
type JUnit struct{ suites []*Suite }

// A Suite is one leg or scenario in a report, with a case for each of its parts.
type Suite struct {
	mu     sync.Mutex
	name   string
	mask   Mask
	cases  []junitCase
	output []byte // of the part that is running
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    float64       `xml:"time,attr"`
	Failure *junitFailure `xml:"failure"`
	Skipped *junitFailure `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// Suite adds one to the report.
func (j *JUnit) Suite(name string, mask Mask) *Suite {
	j.suites = append(j.suites, &Suite{name: name, mask: mask})
	return j.suites[len(j.suites)-1]
}

// SetMask replaces what hides the secrets in all of the suite.
func (s *Suite) SetMask(mask Mask) { s.mask = mask }

// DropCases is for a suite whose secrets are not known.
func (s *Suite) DropCases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cases, s.output = nil, nil
}

// Tap returns a sink that keeps what the steps print and what the cache says, and passes every event on.
func (s *Suite) Tap(next event.Sink) event.Sink {
	return func(e event.Event) {
		if (e.Kind == event.Notice || e.Kind == event.Warning) && e.Name == event.OfCache {
			s.mu.Lock()
			s.output = append(s.output, "mctl: "+e.Message+"\n"...)
			s.mu.Unlock()
		}
		if e.Kind == event.Output {
			s.mu.Lock()
			if e.Machine != "" {
				s.output = append(s.output, e.Machine+": "...)
			}
			s.output = append(s.output, e.Message...)
			if excess := len(s.output) - keptOutput; excess > 0 {
				// It begins with a whole line if it can, since the rest of a secret that is cut in two is not recognised.
				s.output = s.output[excess+bytes.IndexByte(s.output[excess:], '\n')+1:]
			}
			s.mu.Unlock()
		}
		next(e)
	}
}

var colors = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Part begins a case, and returns how to end it.
func (s *Suite) Part(name string) (done func(error)) {
	started := time.Now()
	return func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		c := junitCase{Name: name, Time: roundedSeconds(time.Since(started).Seconds()), Output: string(colors.ReplaceAll(s.output, nil))}
		if err != nil {
			c.Failure = &junitFailure{Text: Describe(err)}
		}
		s.cases, s.output = append(s.cases, c), nil
	}
}

// Describe returns an error's text, with a word that a user knows for the end of a context.
func Describe(err error) string {
	return strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
}

// Skip adds a case that has not run.
func (s *Suite) Skip(name, why string) {
	s.cases = append(s.cases, junitCase{Name: name, Skipped: &junitFailure{Message: why}})
}

// roundedSeconds has at most three decimals, and so no exponent when it is written.
func roundedSeconds(seconds float64) float64 { return math.Round(seconds*1000) / 1000 }

// Failed reports whether any case has.
func (s *Suite) Failed() bool {
	return slices.ContainsFunc(s.cases, func(c junitCase) bool { return c.Failure != nil })
}

func (s *Suite) masked() junitSuite {
	suite := junitSuite{Name: s.mask.Text(s.name), Tests: len(s.cases)}
	for _, c := range s.cases {
		c.Name, c.Class, c.Output = s.mask.Text(c.Name), suite.Name, s.mask.Text(c.Output)
		if c.Failure != nil {
			line, _, _ := strings.Cut(s.mask.Text(c.Failure.Text), "\n")
			c.Failure = &junitFailure{Message: line, Text: line}
			suite.Failures++
		}
		if c.Skipped != nil {
			suite.Skipped++
		}
		suite.Cases, suite.Time = append(suite.Cases, c), roundedSeconds(suite.Time+c.Time)
	}
	return suite
}

// Save writes the report. Whatever XML cannot hold becomes U+FFFD.
func (j *JUnit) Save(path string) error {
	var report struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	for _, s := range j.suites {
		report.Suites = append(report.Suites, s.masked())
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// An earlier report may have been readable by all. The path may also be /dev/stdout.
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		_ = file.Chmod(0o600) // a filesystem may have no modes
	}
	_, err = file.WriteString(ReportHeading + string(text) + "\n")
	return errors.Join(err, file.Close())
}

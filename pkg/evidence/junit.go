package evidence

import (
	"bytes"
	"encoding/xml"
	"errors"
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

// A JUnit is the report of one test, with a case for each of its parts.
type JUnit struct {
	mu      sync.Mutex
	suite   junitSuite
	output  []byte // of the part that is running
	started time.Time
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Time     float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    float64       `xml:"time,attr"`
	Failure *junitFailure `xml:"failure"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// NewJUnit returns an empty report.
func NewJUnit(name string) *JUnit { return &JUnit{suite: junitSuite{Name: name}, started: time.Now()} }

// Tap returns a sink that keeps what the steps print and what the cache says, and passes every event on.
func (j *JUnit) Tap(next event.Sink) event.Sink {
	return func(e event.Event) {
		if (e.Kind == event.Notice || e.Kind == event.Warning) && e.Name == event.OfCache {
			j.mu.Lock()
			j.output = append(j.output, "mctl: "+e.Message+"\n"...)
			j.mu.Unlock()
		}
		if e.Kind == event.Output {
			j.mu.Lock()
			if e.Machine != "" {
				j.output = append(j.output, e.Machine+": "...)
			}
			j.output = append(j.output, e.Message...)
			if excess := len(j.output) - keptOutput; excess > 0 {
				// It begins with a whole line if it can, since the rest of a secret that is cut in two is not recognised.
				j.output = j.output[excess+bytes.IndexByte(j.output[excess:], '\n')+1:]
			}
			j.mu.Unlock()
		}
		next(e)
	}
}

var colors = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Part begins a case, and returns how to end it.
func (j *JUnit) Part(name string) (done func(error)) {
	started := time.Now()
	return func(err error) {
		j.mu.Lock()
		defer j.mu.Unlock()
		c := junitCase{Name: name, Class: j.suite.Name, Time: roundedSeconds(time.Since(started)), Output: string(colors.ReplaceAll(j.output, nil))}
		if err != nil {
			c.Failure = &junitFailure{Text: err.Error()}
			j.suite.Failures++
		}
		j.suite.Cases, j.output = append(j.suite.Cases, c), nil
		j.suite.Tests++
	}
}

// roundedSeconds has at most three decimals, and so no exponent when it is written.
func roundedSeconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// Failed reports whether any case has.
func (j *JUnit) Failed() bool { return j.suite.Failures > 0 }

// Save writes the report. Whatever XML cannot hold becomes U+FFFD.
func (j *JUnit) Save(path string, mask Mask) error {
	suite := j.suite
	suite.Time, suite.Cases = roundedSeconds(time.Since(j.started)), slices.Clone(suite.Cases)
	for i := range suite.Cases {
		c := &suite.Cases[i]
		c.Name, c.Output = mask.Text(c.Name), mask.Text(c.Output)
		if c.Failure != nil {
			line, _, _ := strings.Cut(mask.Text(c.Failure.Text), "\n")
			c.Failure = &junitFailure{Message: line, Text: line}
		}
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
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

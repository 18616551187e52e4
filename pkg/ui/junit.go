package ui

import (
	"bytes"
	"encoding/xml"
	"regexp"
	"strings"
	"sync"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/lab"
)

// keptOutput is how much of a part's output a report keeps, from the end.
const keptOutput = 1 << 20

// A JUnit is the report of one test, with a case for each of its parts.
type JUnit struct {
	mu     sync.Mutex
	suite  junitSuite
	output []byte // of the part that is running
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
func NewJUnit(name string) *JUnit { return &JUnit{suite: junitSuite{Name: name}} }

// Tap returns a sink that keeps what the steps print, and passes every event on.
func (j *JUnit) Tap(next event.Sink) event.Sink {
	return func(e event.Event) {
		if e.Kind == event.Output {
			j.mu.Lock()
			if e.Machine != "" {
				j.output = append(j.output, e.Machine+": "...)
			}
			j.output = append(j.output, e.Message...)
			j.output = j.output[max(0, len(j.output)-keptOutput):]
			j.mu.Unlock()
		}
		next(e)
	}
}

// Part begins a case, and returns how to end it.
func (j *JUnit) Part(name string) (done func(error)) {
	started := time.Now()
	return func(err error) {
		j.mu.Lock()
		defer j.mu.Unlock()
		colors := regexp.MustCompile("\x1b\\[[0-9;]*m")
		var output strings.Builder
		_ = lab.CopyWithoutKeys(&output, bytes.NewReader(colors.ReplaceAll(j.output, nil))) // neither end can fail
		c := junitCase{Name: name, Class: j.suite.Name, Time: roundedSeconds(time.Since(started)), Output: output.String()}
		if err != nil {
			line, _, _ := strings.Cut(err.Error(), "\n")
			c.Failure = &junitFailure{Message: line, Text: line}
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

// XML returns the report's root element. Whatever XML cannot hold has become U+FFFD.
func (j *JUnit) XML(elapsed time.Duration) ([]byte, error) {
	j.suite.Time = roundedSeconds(elapsed)
	return xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: j.suite}, "", "  ")
}

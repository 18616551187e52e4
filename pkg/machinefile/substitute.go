package machinefile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"mctl/pkg/model"
)

// A scope is where a value is read: in the lab as a whole, or in one machine.
type scope struct {
	*loader
	machine *instance
	// unused marks settings that no machine may end up with (defaults, or
	// count: 0). They are checked as far as that needs no substitution.
	unused bool
	// literal marks text from another file than the machinefile, in which
	// nothing is a reference.
	literal bool
	// variable names the variable whose value is being read, if one is.
	variable string
}

// An instance is one of the machines that an entry under machines stands for.
type instance struct {
	name     string
	counted  bool
	index    int
	offset   int   // from the first of its count
	override *node // its own entry under overrides; may be nil
}

// offset returns how far the address or port in n counts up. One that uses
// ${machine:index} does its own counting, and one under overrides is for a single machine.
func (s scope) offset(n *node) int {
	if s.machine == nil || strings.Contains(n.text, "${machine:") || s.machine.override.contains(n) {
		return 0
	}
	return s.machine.offset
}

// errSkipped marks a value that is unknown for a reason that needs no report.
var errSkipped = errors.New("skipped")

// An unsetError names a variable that is not in the environment.
type unsetError string

func (name unsetError) Error() string {
	return fmt.Sprintf("the environment variable %[1]s is not set; set it, or give a default with ${env:%[1]s:-VALUE}", clip(string(name)))
}

// A neededError names a variable of ${env:NAME:?} that is not in the environment. It stops only
// the commands that make or provision machines.
type neededError string

func (name neededError) Error() string {
	return fmt.Sprintf("the environment variable %s is not set; export it first", clip(string(name)))
}

func (name neededError) Unwrap() error { return unsetError(name) }

// substitute replaces the references in text, in one pass. whole tells that
// text was a single reference and nothing else.
func (s scope) substitute(text string) (result string, whole bool, errs []error) {
	if s.literal || !strings.Contains(text, "${") {
		return text, false, nil
	}
	var out strings.Builder
	for rest := text; ; {
		start := nextReference(rest)
		if start < 0 {
			out.WriteString(rest)
			return out.String(), whole, errs
		}
		if start > 0 && rest[start-1] == '$' {
			out.WriteString(rest[:start] + "{")
			rest = rest[start+len("${"):]
			continue
		}
		out.WriteString(rest[:start])
		rest = rest[start:]
		end := closingBrace(rest)
		if end < 0 {
			return "", false, append(errs, fmt.Errorf("%s lacks its closing }", quote(rest)))
		}
		value, err := s.resolve(rest[len("${"):end])
		s.substituted += model.Size(len(value))
		if s.substituted > maxText {
			s.addf(wholeFile(s.file), tooMuchText)
			return "", false, []error{errSkipped}
		}
		if err != nil {
			errs = append(errs, err)
		}
		out.WriteString(value)
		whole = end+1 == len(text)
		rest = rest[end+1:]
	}
}

// referenceStart matches the start of a reference, but not the shell's ${env:-x} or ${machine:0:3}.
// Any other ${lab:...} than ${lab:instance} is the shell's too, as it was in the first release.
var referenceStart = regexp.MustCompile(`\$\{((env|machine):([^-=?+0-9]|$)|lab:instance\b)`)

// nextReference returns the offset of the first reference in text, or -1.
func nextReference(text string) int {
	if found := referenceStart.FindStringIndex(text); found != nil {
		return found[0]
	}
	return -1
}

// Escape returns text in a form that substitution turns back into text.
func Escape(text string) string {
	var escaped strings.Builder
	for i := nextReference(text); i >= 0; i = nextReference(text) {
		escaped.WriteString(text[:i] + "$$")
		text = text[i+1:]
	}
	return escaped.String() + text
}

func closingBrace(text string) int {
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func (s scope) resolve(reference string) (string, error) {
	source, name, _ := strings.Cut(reference, ":")
	if source == "env" {
		return s.resolveEnv(name)
	}
	switch {
	case reference == "lab:instance":
		instance, _ := s.lookupEnv("MCTL_INSTANCE")
		return cmp.Or(instance, "default"), nil
	case source == "lab":
		return "", fmt.Errorf("unknown reference %s; write ${lab:instance}, which always has a value", quote("${"+reference+"}"))
	case name != "name" && name != "index":
		return "", fmt.Errorf("unknown reference %s; there are ${machine:name} and ${machine:index}", quote("${"+reference+"}"))
	case s.unused:
		return "", errSkipped
	case s.machine == nil:
		return "", fmt.Errorf("${%s} has no value here; it works in a machine's settings, except count and first", reference)
	case name == "name":
		return s.machine.name, nil
	case !s.machine.counted:
		return "", errors.New("${machine:index} has a value only in a machine that has a count")
	}
	return strconv.Itoa(s.machine.index), nil
}

func (s scope) resolveEnv(reference string) (string, error) {
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	name, needed := strings.CutSuffix(name, ":?")
	if !variableForm.MatchString(name) || needed && hasFallback {
		return "", fmt.Errorf("%s is none of ${env:NAME}, ${env:NAME:-default} and ${env:NAME:?}", quote("${env:"+reference+"}"))
	}
	if nextReference(fallback) >= 0 {
		return "", fmt.Errorf("the default of ${env:%s} is plain text and cannot hold another reference", clip(name))
	}
	switch value, set := s.lookupEnv(name); {
	case value == "" && hasFallback:
		return fallback, nil
	case value == "" && needed && !s.unused:
		return "", neededError(name)
	case set:
		if s.variable != "" && !s.matrix.has(name, value) { // what the file gives is no secret
			s.addSecret(value, name, s.variable)
		}
		return value, nil
	case s.unused:
		return "", errSkipped
	}
	return "", unsetError(name)
}

// CheckVariables returns Problems unless every ${env:NAME:?} has a value.
func (l *Lab) CheckVariables() error { return l.unset }

// expand is substitute for a scalar, with its errors reported.
func (s scope) expand(n *node) (text string, whole, ok bool) {
	text, whole, errs := s.substitute(n.text)
	ok = true
	for _, err := range errs {
		if errors.As(err, new(neededError)) {
			s.unset.addError(&n.place, err)
		} else {
			s.addError(&n.place, err)
			ok = false
		}
	}
	return text, whole, ok
}

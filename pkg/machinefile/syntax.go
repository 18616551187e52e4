package machinefile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

// parseFile reads one file into a tree. It fails if the file's structure is unclear, because
// any further problem that was reported would be misleading.
func parseFile(r *report, file string) (*node, bool) {
	text, err := readText(file)
	if err != nil {
		r.addf(wholeFile(file), "%v", err)
		return nil, false
	}
	return parseText(r, "a machinefile", file, text)
}

// parseText is parseFile for text that has been read. noun is the kind of file.
func parseText(r *report, noun, file, text string) (*node, bool) {
	if i := strings.IndexFunc(text, isControl); i >= 0 {
		c, _ := utf8.DecodeRuneInString(text[i:])
		r.addf(&place{position: positionOf(file, text, i)}, "control character %U; %s is plain text", c, noun)
		return nil, false
	}
	documents, err := parseYAML(text)
	if err != nil {
		at, message := explainSyntax(file, text, err)
		r.addf(&place{position: at}, "%s", message)
		return nil, false
	}
	switch len(documents) {
	case 0:
		return &node{place: place{position: position{file, 1, 1}}}, true
	case 1:
		return buildTree(r, file, documents[0].Content[0])
	}
	second := position{file, documents[1].Line, documents[1].Column}
	r.addf(&place{position: second}, `a second YAML document starts here; %s is one document, so remove the "---"`, noun)
	return nil, false
}

// parseYAML returns the first two documents that are not empty.
func parseYAML(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for len(documents) < 2 {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].Tag != "!!null" {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

const (
	smartQuoteMessage = `typographic quote; write a straight " or ' instead`
	noSpaceMessage    = "a space is missing after the colon"
	jinjaMessage      = "a value that starts with {{ needs quotes around it"
)

func invisibleSpaceMessage(r rune) string {
	return fmt.Sprintf("non-breaking or invisible space (%U); retype it as an ordinary space", r)
}

// A cause is a common reason for a syntax error. It applies if the parser's
// error contains symptom and the line matches pattern, whose first group
// gives the column.
type cause struct{ symptom, pattern, message string }

const missingSpacePattern = `^[ -]*[\w.-]+(:)[^\s:]\S*(?:\s+[^\s:]+)*\s*$`

var causes = []cause{
	{"max depth", `(\S)`, tooDeep},
	{"", "^(```)", "this is a Markdown code fence; remove the line"},
	{"", `^[ -]*(\t)`, "tab in the indentation; YAML is indented with spaces"},
	{"", `^[^#"]*?([“”„‘‚])`, smartQuoteMessage},
	{"unknown anchor", `(\*)`, "this alias has no anchor above it; if it is a glob, put quotes around it"},
	{"escape", `(\\)`, "invalid backslash escape in double quotes; use single quotes, or double the backslash"},
	{"hexdecimal", `(\\)`, "invalid backslash escape in double quotes; use single quotes, or double the backslash"},
	{"end of stream", `(["'])`, "this quote is never closed"},
	{"", `[:-] +(\{\{)`, jinjaMessage},
	{"expected ','", `(?:^|[^"'])(\$\{)`, "inside [ ] or { }, a value with ${...} needs quotes around it"},
	{"expected ','", `\w(\[\d+:\d+\])`, "inside [ ] or { }, a range needs quotes around it"},
	{"expected ',' or ']'", `(\[)`, `this [ is not closed, or a comma is missing in it`},
	{"expected ',' or '}'", `(\{)`, `this { is not closed, or a comma is missing in it`},
	{"", missingSpacePattern, noSpaceMessage},
	{"mapping values", `: +\S.*?(:)(?: |$)`, `a value that contains ": " needs quotes around it`},
	{"cannot start any token", "(?:^|[ \\[,])([@`%])", "a value that starts with this character needs quotes around it"},
	{"alphabetic or numeric", `([*&])`, "a value that starts with this character needs quotes around it"},
	{"could not find expected ':'", `(\S)`, `expected "key: value"; the colon is missing`},
	{"expected key", `[:-] +(?:"[^"]*"|'[^']*'|\[.*\]) *([^\s#])`, "text follows the end of a value; put quotes around the whole value"},
	{"mapping values", `(\S)`, "this line is indented too far, or the line above it lacks a colon"},
	{"expected key", `(\S)`, "this line's indentation does not match the lines above it"},
	{"expected '-'", `(\S)`, `this line's indentation does not match the list above it, or it lacks a "-"`},
}

// explainSyntax turns the parser's error, which has no column and often names
// the start of the enclosing block, into a position and a cause.
func explainSyntax(file, text string, err error) (position, string) {
	parts := regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`).FindStringSubmatch(err.Error())
	reported, _ := strconv.Atoi(parts[1])
	symptom := parts[2]
	lines := strings.SplitAfter(text, "\n")
	failing := failingLine(lines, reported, err)
	at := func(index, offset int) position {
		return position{file, index + 1, utf8.RuneCountInString(lines[index][:offset]) + 1}
	}

	// An invisible space or a missing one makes a line part of a value, so the parser fails further down.
	syntax := regexp.MustCompile(`^[ -]*(?:[\w.-]+:)?`)
	for i, line := range lines[:failing+1] {
		end := len(syntax.FindString(line))
		if r, _ := utf8.DecodeRuneInString(line[end:]); isInvisibleSpace(r) {
			return at(i, end), invisibleSpaceMessage(r)
		}
	}
	if above := lineAbove(lines, failing); above >= 0 && strings.Contains(symptom, "mapping values") {
		if found := regexp.MustCompile(missingSpacePattern).FindStringSubmatchIndex(lines[above]); found != nil {
			return at(above, found[2]), noSpaceMessage
		}
	}

	line := strings.TrimSuffix(lines[failing], "\n")
	for _, c := range causes {
		if !strings.Contains(symptom, c.symptom) {
			continue
		}
		if found := regexp.MustCompile(c.pattern).FindStringSubmatchIndex(line); found != nil {
			return at(failing, found[2]), c.message
		}
	}
	return at(failing, len(line)-len(strings.TrimLeft(line, " "))), "invalid YAML: " + clip(symptom)
}

// failingLine returns the index of the first line such that the file, cut off after it, gives
// the same error as the whole file.
func failingLine(lines []string, reported int, err error) int {
	// Errors are compared without their line number, which moves when a bracket or quote is left open.
	symptom := func(err error) string { return regexp.MustCompile(`line \d+: `).ReplaceAllString(err.Error(), "") }
	first := min(max(reported-1, 0), len(lines)-1)
	if strings.Contains(err.Error(), "end of stream") && reported >= len(lines) {
		first = 0 // for a quote on the first line the parser names the last
	}
	return first + sort.Search(len(lines)-1-first, func(i int) bool {
		_, cut := parseYAML(strings.Join(lines[:first+i+1], ""))
		return cut != nil && symptom(cut) == symptom(err)
	})
}

// lineAbove returns the index of the nearest line above that has content, or -1.
func lineAbove(lines []string, i int) int {
	for i--; i >= 0; i-- {
		if line := strings.TrimSpace(lines[i]); line != "" && line[0] != '#' {
			break
		}
	}
	return i
}

package vagrantfile

import (
	"slices"
	"strings"
	"unicode"

	"mctl/pkg/yaml11"

	"github.com/mitchellh/go-wordwrap"
)

// The YAML library decides what needs quotes. The layout is done here, because
// the library can neither leave blank lines nor fit a map to a line's width, and
// writes a script with one trailing space as a single quoted line.

const lineWidth = 100

// heading begins every machinefile that is imported.
const heading = "# Imported from "

func render(source string, notes []Note, doc *value) []byte {
	lines := []string{heading + printable(source) + " by `mctl import`."}
	for _, section := range Report(notes, false) {
		lines = append(lines, "#", "# "+section.Heading)
		for _, n := range section.Notes {
			lines = append(lines, wrap(n.String(), "# - ", "#   ")...)
			for _, line := range n.leftOut {
				lines = append(lines, strings.TrimRight("#     "+printable(strings.ReplaceAll(line, "\t", "    ")), " "))
			}
		}
	}
	for key, section := range doc.fields() {
		lines = append(lines, "", key+":")
		if key == "machines" || key == "provision" || key == "hooks" {
			lines = append(lines, indent(entryLines(section))...)
		} else {
			lines = append(lines, indent(blockLines(section))...)
		}
	}
	return []byte(strings.Join(lines, "\n") + "\n")
}

func wrap(text, first, later string) []string {
	wrapped := wordwrap.WrapString(strings.Join(strings.Fields(text), " "), uint(lineWidth-len(later)))
	return strings.Split(strings.TrimRight(first+strings.ReplaceAll(wrapped, "\n", "\n"+later), " "), "\n")
}

func indent(lines []string) []string {
	lines = slices.Clone(lines)
	for i, line := range lines {
		if line != "" {
			lines[i] = "  " + line
		}
	}
	return lines
}

// entryLines writes machines, steps or hooks, each with a line for every key.
func entryLines(v *value) []string { return collectionLines(v, false) }

// blockLines writes a map or a list with its short items on one line each.
func blockLines(v *value) []string { return collectionLines(v, true) }

func collectionLines(v *value, compact bool) (lines []string) {
	for i, item := range v.items {
		lead := "-"
		if v.kind == mapping {
			lead = yaml11.Scalar(v.keys[i]) + ":"
		}
		switch {
		case isBlockText(item):
			lines = append(lines, blockText(lead, item.text)...)
		case item.is(literal):
			lines = append(lines, lead+" "+item.text)
		case item.is(text):
			lines = append(lines, lead+" "+yaml11.Scalar(item.text))
		case len(item.items) == 0 || compact && fitsOnALine(lead, item):
			lines = append(lines, lead+" "+flow(item))
		case v.kind == mapping:
			lines = append(append(lines, lead), indent(blockLines(item))...)
		default:
			inner := indent(blockLines(item))
			inner[0] = "-" + inner[0][1:]
			lines = append(lines, inner...)
		}
	}
	return lines
}

func fitsOnALine(lead string, v *value) bool {
	const usualIndentation = 12
	for inner := range v.all() {
		// In brackets a reference needs quotes, and with them it would stay text.
		if isBlockText(inner) || inner.is(literal) && strings.Contains(inner.text, "$") {
			return false
		}
	}
	return (v.kind == mapping || len(v.items) == 1 || !v.items[0].is(mapping)) && len(lead)+len(flow(v)) <= lineWidth-usualIndentation
}

func flow(v *value) string {
	var parts []string
	for i, item := range v.items {
		if v.kind == mapping {
			parts = append(parts, yaml11.Scalar(v.keys[i])+": "+flow(item))
		} else {
			parts = append(parts, flow(item))
		}
	}
	switch v.kind {
	case mapping:
		return "{" + strings.Join(parts, ", ") + "}"
	case sequence:
		return "[" + strings.Join(parts, ", ") + "]"
	case text:
		return yaml11.Scalar(v.text)
	case literal:
		return v.text
	}
	return "null"
}

func isBlockText(v *value) bool {
	body := strings.TrimSuffix(v.text, "\n")
	return v.is(text) && strings.Contains(body, "\n") && strings.TrimSpace(body[strings.LastIndex(body, "\n"):]) != "" &&
		!strings.ContainsFunc(body, func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) })
}

func blockText(lead, s string) []string {
	header := lead + " |"
	if strings.IndexAny(s, " \t\n") == 0 {
		header += "2"
	}
	body, endsLine := strings.CutSuffix(s, "\n")
	if !endsLine {
		header += "-"
	}
	return append([]string{header}, indent(strings.Split(body, "\n"))...)
}

package ui

import (
	"io"
	"slices"
	"strings"
)

// Table writes rows in aligned columns, under header unless that is empty.
// On a terminal that is too narrow for them, each row becomes a block of lines.
func Table(w io.Writer, header []string, rows [][]string) error {
	text := aligned(header, rows)
	columns := Columns(w)
	tooWide := slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return width(line) > columns })
	if tooWide && IsTerminal(w) && len(header) > 0 && len(rows) > 0 {
		text = stacked(header, rows)
	}
	_, err := io.WriteString(w, text)
	return err
}

func stacked(header []string, rows [][]string) string {
	var lines [][]string
	for _, cells := range rows {
		for i, cell := range cells {
			if cell != "" {
				lines = append(lines, []string{header[i], cell})
			}
		}
		lines = append(lines, nil)
	}
	return aligned(nil, lines[:len(lines)-1])
}

func aligned(header []string, rows [][]string) string {
	if len(header) > 0 {
		rows = append([][]string{header}, rows...)
	}
	var widths []int
	for _, cells := range rows {
		for i, cell := range cells {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], width(oneLine(cell)))
		}
	}

	var table strings.Builder
	for _, cells := range rows {
		padded := make([]string, len(cells))
		for i, cell := range cells {
			padded[i] = pad(oneLine(cell), widths[i])
		}
		table.WriteString(strings.TrimRight(strings.Join(padded, "  "), " ") + "\n")
	}
	return table.String()
}

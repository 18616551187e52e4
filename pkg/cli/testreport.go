package cli

import (
	"errors"
	"fmt"
	"html"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/lab"
)

// reportTest prints the table of a test with several parts, and adds to its error how to repeat those that failed.
func (a *app) reportTest(o lab.Options, results []lab.TestResult, failure error) error {
	header, rows := []string{"LEG", "SCENARIO", "RESULT", "TIME", "WHY"}, [][]string{}
	for _, r := range results {
		took := r.Elapsed.Round(100 * time.Millisecond).String()
		if r.Outcome == lab.Skipped {
			took = ""
		}
		rows = append(rows, []string{r.Mask.Text(strings.Join(r.Variables, " ")), r.Subject(), string(r.Outcome), took, r.Reason})
	}
	if len(results) > 0 && len(results[0].Variables) == 0 {
		header = header[1:]
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	repeat := repeatCommands(a.Args, results)
	if path := o.Getenv("GITHUB_STEP_SUMMARY"); path != "" && len(results) > 0 {
		if err := appendSummary(path, header, rows, repeat); err != nil {
			fmt.Fprintln(a.Stderr, "warning: the job's summary was not written:", err)
		}
	}
	if len(results) < 2 {
		return failure
	}
	if len(repeat) > 0 && failure != nil {
		failure = fmt.Errorf("%w. To repeat just what failed:\n  %s", failure, strings.Join(repeat, "\n  "))
	}
	if a.json { // the end events say the same
		return failure
	}
	fmt.Fprintln(a.Stdout)
	return errors.Join(failure, a.compactTable(header, rows))
}

// repeatCommands returns a command line for each leg in which something has failed.
func repeatCommands(args []string, results []lab.TestResult) (lines []string) {
	for i, leg := range results {
		if leg.Scenario != "" {
			continue
		}
		var failed []string
		for _, r := range results[i+1:] {
			if r.Outcome == lab.Failed && r.Scenario != "" && slices.Equal(r.Variables, leg.Variables) {
				failed = append(failed, "--scenario", r.Scenario)
			}
		}
		words := args
		if leg.Outcome != lab.Failed {
			words = append(withoutScenariosOrCommand(args), failed...)
		}
		if leg.Outcome == lab.Failed || len(failed) > 0 {
			lines = append(lines, leg.Mask.Text(lab.Assignments(leg.Variables)+"mctl "+shellescape.QuoteCommand(words)))
		}
	}
	return lines
}

func withoutScenariosOrCommand(args []string) (kept []string) {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if args[i] == "--scenario" {
			i++
		} else if !strings.HasPrefix(args[i], "--scenario=") {
			kept = append(kept, args[i])
		}
	}
	return kept
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$]")

// appendSummary adds a test's table to the Markdown that GitHub shows for a job.
func appendSummary(path string, header []string, rows [][]string, repeat []string) error {
	text := "\n### mctl test\n\n"
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		for _, cell := range row {
			text += "| " + markdownSyntax.ReplaceAllString(strings.Join(strings.Fields(cell), " "), `\$0`) + " "
		}
		text += "|\n"
	}
	if len(repeat) > 0 {
		text += "\nTo repeat just what failed:\n\n<pre>" + html.EscapeString(strings.Join(repeat, "\n")) + "</pre>\n"
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

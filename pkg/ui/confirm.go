package ui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Confirm asks a question, to which it adds " [y/N] ", and reports whether the
// answer was y or yes. The end of the input is a no.
//
// If ctx ends first, Confirm returns its error. A read cannot be cancelled, so
// one is then still pending on in until a line arrives or in is closed.
func Confirm(ctx context.Context, in io.Reader, out io.Writer, question string) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if _, err := fmt.Fprintf(out, "%s [y/N] ", paragraph(question)); err != nil {
		return false, err
	}

	type reply struct {
		line string
		err  error
	}
	replies := make(chan reply, 1)
	go func() {
		line, err := readLine(in)
		replies <- reply{line, err}
	}()

	select {
	case <-ctx.Done():
		fmt.Fprintln(out)
		return false, ctx.Err()
	case r := <-replies:
		if errors.Is(r.err, io.EOF) {
			fmt.Fprintln(out)
		} else if r.err != nil {
			return false, fmt.Errorf("reading the answer: %w", r.err)
		}
		answer := strings.ToLower(strings.TrimSpace(r.line))
		return answer == "y" || answer == "yes", nil
	}
}

// readLine is unbuffered, to leave the rest of the input for its next reader.
func readLine(in io.Reader) (string, error) {
	var line []byte
	for next := make([]byte, 1); ; line = append(line, next[0]) {
		if _, err := io.ReadFull(in, next); err != nil || next[0] == '\n' {
			return string(line), err
		}
	}
}

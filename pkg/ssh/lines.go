package ssh

import "unicode/utf8"

// longestLine bounds what Lines holds back.
const longestLine = 16 << 10

// Lines cuts one stream of a command into whole lines, so that the streams of
// many can be shown together. A line that is too long is broken. A carriage
// return ends a line too, as it would otherwise overwrite the line's prefix.
type Lines struct {
	// Each gets every line, with its newline.
	Each func(line string)

	pending []byte
	// afterCR says that a carriage return has ended the line already.
	afterCR bool
}

// Write takes more of the stream. It never fails.
func (l *Lines) Write(p []byte) (int, error) {
	for _, b := range p {
		switch {
		case b == '\r':
			l.afterCR = l.afterCR || len(l.pending) > 0
			l.Flush()
			continue
		case b == '\n' && l.afterCR:
		case b == '\n':
			l.end()
		default:
			if len(l.pending) >= longestLine && (utf8.RuneStart(b) || len(l.pending) >= longestLine+utf8.UTFMax) {
				l.end()
			}
			l.pending = append(l.pending, b)
		}
		l.afterCR = false
	}
	return len(p), nil
}

// Flush emits a last line that has no newline.
func (l *Lines) Flush() {
	if len(l.pending) > 0 {
		l.end()
	}
}

func (l *Lines) end() {
	l.Each(string(l.pending) + "\n")
	l.pending = l.pending[:0]
}

package evidence

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"
	"strings"
)

// A Mask takes secrets and private keys out of a text. The zero Mask takes out only the keys.
type Mask struct {
	anywhere   [][]Fingerprint          // by anchor
	asVariable map[string][]Fingerprint // by variable
}

// NewMask returns the mask for the secrets that have these fingerprints.
func NewMask(fingerprints []Fingerprint) Mask {
	if len(fingerprints) == 0 {
		return Mask{}
	}
	m := Mask{make([][]Fingerprint, 1<<16), map[string][]Fingerprint{}}
	for _, f := range fingerprints {
		if f.Variable == "" && !slices.Contains(m.anywhere[f.Anchor], f) {
			m.anywhere[f.Anchor] = append(m.anywhere[f.Anchor], f)
		} else if f.Variable != "" && !slices.Contains(m.asVariable[f.Variable], f) {
			m.asVariable[f.Variable] = append(m.asVariable[f.Variable], f)
		}
	}
	return m
}

func (m Mask) hasSecrets() bool { return m.anywhere != nil }

// Text returns a text without its secrets and private keys.
func (m Mask) Text(text string) string {
	var masked strings.Builder
	_ = m.Copy(&masked, strings.NewReader(text)) // neither end can fail
	return masked.String()
}

// Copy copies a file without its secrets and private keys.
func (m Mask) Copy(to io.Writer, from io.Reader) error {
	const sniffed = 8000 // as git does
	in := bufio.NewReaderSize(from, sniffed)
	start, _ := in.Peek(sniffed) // the copy meets the error again
	out := &maskingWriter{Mask: m, to: to, binary: bytes.IndexByte(start, 0) >= 0}
	if err := copyWithoutKeys(out, in); err != nil {
		return err // what is held back may end in half a secret
	}
	return out.flush(0)
}

// A maskingWriter holds back the end of what it was given, where a secret may have begun.
type maskingWriter struct {
	Mask
	to io.Writer
	// binary keeps every length, so that an archive or a database can still be read.
	binary  bool
	pending []byte
}

const blockSize, heldBack = 1 << 20, 64 << 10

func (w *maskingWriter) Write(p []byte) (int, error) {
	if w.pending = append(w.pending, p...); len(w.pending) < blockSize {
		return len(p), nil
	}
	return len(p), w.flush(heldBack)
}

// flush masks what is pending, and writes all but about the last keep bytes.
func (w *maskingWriter) flush(keep int) error {
	found, cut := w.find(w.pending), len(w.pending)-keep
	// What overlaps the cut goes out now, since its first part would be lacking next time.
	for _, s := range found {
		if s.from < cut {
			cut = max(cut, s.end)
		}
	}
	var out []byte
	done := 0
	for _, s := range found {
		if s.start >= cut {
			break
		}
		stars := len("***")
		if w.binary {
			stars = s.end - s.start
		}
		out = append(append(out, w.pending[done:s.start]...), strings.Repeat("*", stars)...)
		done = s.end
	}
	_, err := w.to.Write(append(out, w.pending[done:cut]...))
	w.pending = slices.Delete(w.pending, 0, cut)
	return err
}

// A span is where a secret stands in a text. from is where the text that proves it begins: a variable's name.
type span struct{ from, start, end int }

// find returns the secrets in a text, in order, with those that touch joined.
func (m Mask) find(text []byte) (joined []span) {
	if !m.hasSecrets() {
		return nil
	}
	found := append(m.findInVariables(text), search(text, func(rest []byte) []Fingerprint {
		if len(rest) < shortestSecret {
			return nil
		}
		return m.anywhere[anchor(rest)]
	})...)
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range found {
		if last := len(joined) - 1; last >= 0 && s.start <= joined[last].end {
			joined[last].from, joined[last].end = min(joined[last].from, s.from), max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// search tries the candidates at each place of a text, apart from its quoting.
func search(text []byte, candidates func(rest []byte) []Fingerprint) (found []span) {
	rest := withoutQuoting(text)
	for start, c := range text {
		if isQuoting(c) {
			continue
		}
		for _, f := range candidates(rest) {
			if f.Length > len(rest) || digest(rest[:f.Length]) != f.Digest {
				continue
			}
			end := start
			for left := f.Length; left > 0; end++ {
				if !isQuoting(text[end]) {
					left--
				}
			}
			found = append(found, span{start, start, end})
		}
		rest = rest[1:]
	}
	return found
}

func (m Mask) findInVariables(text []byte) (found []span) {
	for at := 0; at < len(text) && len(m.asVariable) > 0; at++ {
		if text[at] != ':' && text[at] != '=' {
			continue
		}
		end := len(bytes.TrimRight(text[:at], " \t\\\"'"))
		start := end
		for start > 0 && isWordByte(text[start-1]) {
			start--
		}
		if start == end {
			continue
		}
		named := m.asVariable[variableKey(string(text[start:end]))]
		if start > 0 && text[start-1] == '\\' { // the name may follow a \n
			named = slices.Concat(named, m.asVariable[variableKey(string(text[start+1:end]))])
		}
		if unnamed := m.asVariable[anyVariable]; len(named) > 0 || len(unnamed) > 0 {
			value := valueAfter(text, start, at)
			matches := search(value, func([]byte) []Fingerprint { return named })
			// Without its name, a short value counts only as the whole of another's.
			if bare := withoutQuoting(value); slices.ContainsFunc(unnamed, func(f Fingerprint) bool { return f.Length == len(bare) && f.Digest == digest(bare) }) {
				matches = search(value, func([]byte) []Fingerprint { return unnamed })
			}
			for _, s := range matches {
				found = append(found, span{start, at + 1 + s.start, at + 1 + s.end})
			}
		}
	}
	return found
}

// flowValue matches a list, a quoted text or a word, as JSON, Python and the shell write them.
var flowValue = regexp.MustCompile(`^[ \t]*(?:\[[^\]]*\]|\\+"[^\n]*?\\+"|(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\\[^n]|[^\s,;"'\\}\]])+)`)

// valueAfter returns the value of the variable whose name begins at name, and whose : or = is at sign.
func valueAfter(text []byte, name, sign int) []byte {
	rest := text[sign+1 : min(len(text), sign+heldBack/2)]
	before := text[max(0, name-200):name]
	indent := before[bytes.LastIndexByte(before, '\n')+1:]
	if text[sign] == '=' || len(bytes.Trim(indent, " -")) > 0 {
		return flowValue.Find(rest)
	}
	// In YAML it is the rest of the line, and the lines that are indented under it.
	end := 0
	for line := range bytes.Lines(rest) {
		content := bytes.TrimLeft(line, " ")
		depth := len(line) - len(content)
		if isItem := depth == len(indent) && bytes.HasPrefix(content, []byte("- ")); end > 0 && depth <= len(indent) && !isItem && len(bytes.TrimSpace(line)) > 0 {
			break
		}
		end += len(line)
	}
	return rest[:end]
}

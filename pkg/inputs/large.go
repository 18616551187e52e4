package inputs

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	largeSize = 4 << 20
	largeKept = 2000
)

// largeFiles remembers the digests of large files by their stamps, in a file with a line for each. So
// one that was only touched is read once more, and not by every command. Losing the file only costs time.
type largeFiles struct {
	path    string
	digests map[uint64]string // once the file is read
}

func (l *largeFiles) digest(stamp uint64) string {
	if l.digests != nil {
		return l.digests[stamp]
	}
	l.digests = map[uint64]string{}
	text, _ := os.ReadFile(l.path)
	lines := slices.Collect(strings.Lines(string(text)))
	for _, line := range lines {
		var key uint64
		var digest string
		if _, err := fmt.Sscanf(line, "%x %s\n", &key, &digest); err == nil && len(digest) == len(Digest()) {
			l.digests[key] = digest
		}
	}
	if len(lines) > 2*largeKept {
		_ = os.WriteFile(l.path, []byte(strings.Join(lines[len(lines)-largeKept:], "")), 0o600)
	}
	return l.digests[stamp]
}

func (l *largeFiles) add(stamp uint64, digest string) {
	if file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = fmt.Fprintf(file, "%x %s\n", stamp, digest)
		_ = file.Close()
	}
}

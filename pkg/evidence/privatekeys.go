package evidence

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
)

const leftOut = "[a private key was left out]"

// isKeyFile knows the names of the key stores whose content does not show what they are.
func isKeyFile(name string) bool {
	return slices.Contains([]string{".key", ".der", ".p12", ".pfx", ".jks", ".keystore", ".keytab"}, filepath.Ext(name))
}

var keyBegins, keyEnds = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY`), regexp.MustCompile(`-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----`)

// encodedPEM matches PEM in base64, as a kubeconfig and a Kubernetes secret have it, and in the pieces
// in which JSON quotes the lines of the program base64.
var encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/]+(?:(?:\\n|", ")[A-Za-z0-9+/]+\b)*[+/=]*`)

var encodedEnd = regexp.MustCompile(`([A-Za-z0-9+/]+=*)\r?\n?$`)

// encodedKeys leaves the keys in base64 out of one line after another.
type encodedKeys struct {
	// width is that of the last line's part of a key which goes on in the next line, or zero.
	width int
}

func (k *encodedKeys) strip(line []byte) []byte {
	if k.width > 0 {
		part := encodedEnd.FindSubmatchIndex(line)
		if part == nil || part[3]-part[2] < k.width {
			k.width = 0
		}
		if part != nil {
			return nil
		}
	}
	return encodedPEM.ReplaceAllFunc(line, func(encoded []byte) []byte {
		pem, _ := base64.StdEncoding.AppendDecode(nil, encoded) // as far as it goes
		if !keyBegins.Match(pem) {
			return encoded
		}
		if !keyEnds.Match(pem) && bytes.HasSuffix(bytes.TrimSpace(line), encoded) {
			k.width = len(encoded)
		}
		return []byte(leftOut)
	})
}

// copyWithoutKeys leaves out each private key in PEM form, also one that is quoted in a line of a log or encoded in base64.
func copyWithoutKeys(to io.Writer, from io.Reader) error {
	const longestKey = 200 // lines; a log may have only the start of one
	in, out := bufio.NewReaderSize(from, 1<<20), bufio.NewWriter(to)
	var encoded encodedKeys
	for keyLines := 0; ; keyLines = max(0, keyLines-1) {
		line, err := in.ReadSlice('\n')
		line = encoded.strip(line)
		for len(line) > 0 {
			if keyLines > 0 {
				end := keyEnds.FindIndex(line)
				if end == nil {
					break
				}
				line, keyLines = line[end[1]:], 0
			} else if begin := keyBegins.FindIndex(line); begin != nil {
				_, _ = fmt.Fprintf(out, "%s%s", line[:begin[0]], leftOut) // Flush reports it
				line, keyLines = line[begin[1]:], longestKey
			} else {
				_, _ = out.Write(line) // likewise
				break
			}
		}
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return errors.Join(err, out.Flush())
		}
	}
}

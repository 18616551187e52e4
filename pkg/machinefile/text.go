package machinefile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf8"

	"mctl/pkg/model"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errMissing = errors.New("does not exist")

func unreadable(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errMissing
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return errors.New("cannot be read: " + err.Error())
}

// readText returns a file's content as UTF-8 with LF line ends.
func readText(path string) (string, error) {
	f, err := yamlFile.open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(maxFileSize)+1))
	if err != nil {
		return "", unreadable(err)
	}
	if model.Size(len(data)) > maxFileSize {
		return "", errors.New("is larger than the limit of 1 MiB")
	}
	// Without a byte order mark, UTF-16 shows by the zero half of its first character.
	unmarked := encoding.Nop
	if zero := bytes.IndexByte(data, 0); zero == 0 || zero == 1 {
		unmarked = utf.UTF16(utf.Endianness(zero == 1), utf.IgnoreBOM)
	} else if !utf8.Valid(data) {
		unmarked = charmap.Windows1252
	}
	text, _, err := transform.String(utf.BOMOverride(unmarked.NewDecoder()), string(data))
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(strings.Trim(text, "\ufeff\x1a")), err
}

// isControl reports whether YAML forbids r.
func isControl(r rune) bool {
	return r != '\n' && r != '\t' && unicode.IsControl(r) || r == 0xfffe || r == 0xffff
}

// isInvisibleSpace reports whether r looks like a space, or like nothing, while
// YAML takes it for a letter.
func isInvisibleSpace(r rune) bool {
	return r != ' ' && unicode.Is(unicode.Zs, r) || r == '\u200b' || r == '\u2060' || r == '\ufeff'
}

func isSmartQuote(r rune) bool { return strings.ContainsRune("“”„‘’‚", r) }

// positionOf turns a byte offset in text into a position.
func positionOf(file, text string, offset int) position {
	before := text[:offset]
	lineStart := strings.LastIndexByte(before, '\n') + 1
	return position{file, strings.Count(before, "\n") + 1, utf8.RuneCountInString(before[lineStart:]) + 1}
}

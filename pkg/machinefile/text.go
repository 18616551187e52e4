package machinefile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	utf "golang.org/x/text/encoding/unicode"
)

// openRegular opens a file without waiting for a writer, should it be a FIFO.
// Its errors complete a sentence that starts with the file's name.
func openRegular(path string) (*os.File, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, unreadable(err)
	case info.IsDir():
		return nil, errors.New("is a folder, not a file")
	case !info.Mode().IsRegular():
		return nil, errors.New("is not a regular file")
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable(err)
	}
	return f, nil
}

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
	f, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(maxFileSize)+1))
	if err != nil {
		return "", unreadable(err)
	}
	if Size(len(data)) > maxFileSize {
		return "", errors.New("is larger than the limit of 1 MiB")
	}
	text, err := toUTF8(data)
	if err != nil {
		return "", unreadable(err)
	}
	text = strings.TrimLeft(text, "\ufeff")
	text = strings.TrimSuffix(text, "\x1a") // the end-of-file mark of DOS
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	return text, nil
}

func toUTF8(data []byte) (string, error) {
	if order, ok := utf16Order(data); ok {
		decoded, err := utf.UTF16(order, utf.IgnoreBOM).NewDecoder().Bytes(data)
		return string(decoded), err
	}
	// Byte by byte, because two editors can leave two encodings in one file.
	var text strings.Builder
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(data[0])
		}
		text.WriteRune(r)
		data = data[size:]
	}
	return text.String(), nil
}

// utf16Order recognises UTF-16 by its mark or, as a machinefile starts with
// ASCII, by the zero half of its first character.
func utf16Order(data []byte) (utf.Endianness, bool) {
	switch {
	case len(data) < 2:
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return utf.LittleEndian, true
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return utf.BigEndian, true
	}
	return utf.BigEndian, false
}

// isControl reports whether YAML forbids r.
func isControl(r rune) bool {
	return r != '\n' && r != '\t' && unicode.IsControl(r) || r == 0xfffe || r == 0xffff
}

// isFalseSpace reports whether r looks like a space, or like nothing, while
// YAML takes it for a letter.
func isFalseSpace(r rune) bool {
	return r != ' ' && unicode.Is(unicode.Zs, r) || r == '\u200b' || r == '\u2060' || r == '\ufeff'
}

func isSmartQuote(r rune) bool { return strings.ContainsRune("“”„‘’‚", r) }

// positionOf turns a byte offset in text into a position.
func positionOf(file, text string, offset int) position {
	before := text[:offset]
	lineStart := strings.LastIndexByte(before, '\n') + 1
	return position{file, strings.Count(before, "\n") + 1, utf8.RuneCountInString(before[lineStart:]) + 1}
}

package evidence

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"mctl/pkg/model"
)

// A Fingerprint recognises one spelling of a secret in a text, without holding the secret. So it can be
// stored for a later `mctl collect`, which has neither the vault's password nor the same environment.
type Fingerprint struct {
	Length int    `json:"length"`
	Digest uint64 `json:"digest"`
	// Anchor is a short hash of the first bytes, by which a search skips most of a text.
	Anchor uint16 `json:"anchor,omitempty"`
	// Variable is set for a short or common value, which counts only where it stands as that variable.
	Variable string `json:"variable,omitempty"`
}

const (
	// shortestSecret is the length from which a value is masked wherever it stands.
	shortestSecret = 6
	// longestPiece is the length of the pieces of a long value, so that one which is cut off is masked too.
	longestPiece = 64
	// longestSpelledOut bounds the cost of an archive or a dump in a vault, whose spellings would take many times its size.
	longestSpelledOut = 64 << 10
	// anyVariable is the Variable of a value whose variable is not known.
	anyVariable = "*"
)

// commonValues are long enough for a secret, but fill any guest's logs.
var commonValues = strings.Fields(`0.0.0.0 127.0.0.1 absent ansible debian default development disabled enabled latest
	localhost password postgres present production root@localhost secret stable staging started stopped testing ubuntu vagrant warning`)

// Fingerprints returns those of every usual spelling of the secrets.
func Fingerprints(secrets []model.Secret) []Fingerprint {
	var all []Fingerprint
	for _, secret := range secrets {
		if !isDistinctive(secret.Value) {
			for _, text := range append(escaped(strings.TrimSpace(secret.Value)), base64.StdEncoding.EncodeToString([]byte(secret.Value))) {
				if bare := withoutQuoting([]byte(text)); len(bare) > 0 {
					all = append(all, Fingerprint{Length: len(bare), Digest: digest(bare), Variable: variableKey(secret.Name)})
				}
			}
			continue
		}
		for _, text := range spellings(secret.Value) {
			bare := withoutQuoting([]byte(text))
			for start := 0; start < len(bare) && len(bare) >= shortestSecret; start += longestPiece {
				// The last piece overlaps the one before it, so that it is not short.
				end := min(start+longestPiece, len(bare))
				piece := bare[max(0, end-longestPiece):end]
				all = append(all, Fingerprint{Length: len(piece), Digest: digest(piece), Anchor: anchor(piece)})
			}
		}
	}
	return all
}

func isDistinctive(value string) bool {
	bare := string(withoutQuoting([]byte(value)))
	return len(bare) >= shortestSecret && !slices.Contains(commonValues, strings.ToLower(bare))
}

// variableKey is the same for db_pin, DB_PIN and vault_db_pin, which by Ansible's convention hold one value.
func variableKey(name string) string {
	name = name[strings.LastIndexFunc(name, func(r rune) bool { return r >= utf8.RuneSelf || !isWordByte(byte(r)) })+1:]
	if name == "" {
		return anyVariable
	}
	return strings.TrimPrefix(strings.ToLower(name), "vault_")
}

func isWordByte(c byte) bool {
	return c == '_' || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}

// isQuoting says which bytes a search ignores, in the secret and in the text. One spelling then stands for
// every way in which JSON, YAML and the shell quote a value or fold it over lines, however deeply they nest.
func isQuoting(c byte) bool {
	return c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\\' || c == '"' || c == '\''
}

func withoutQuoting(text []byte) []byte { return slices.DeleteFunc(slices.Clone(text), isQuoting) }

func digest(text []byte) uint64 {
	var buffer [16 + longestPiece]byte
	// The prefix makes the published tables of passwords' hashes useless.
	sum := sha256.Sum256(append(append(buffer[:0], "mctl fingerprint"...), text...))
	return binary.BigEndian.Uint64(sum[:])
}

func anchor(text []byte) uint16 {
	first := uint64(binary.BigEndian.Uint32(text))<<16 | uint64(binary.BigEndian.Uint16(text[4:]))
	return uint16(first * 0x9e3779b97f4a7c15 >> 48)
}

var assignment = regexp.MustCompile(`^\s*(?:export\s+)?[\w.-]+\s*[:=](.*)`)

// spellings returns the texts that give a value away. Each line counts by itself, since a log puts a prefix before it.
func spellings(value string) []string {
	switch {
	case len(value) > longestSpelledOut && !utf8.ValidString(value):
		return []string{value[:longestSpelledOut]}
	case len(value) > longestSpelledOut:
		return []string{value}
	}
	all := slices.Concat(escaped(value), escaped(strings.TrimSpace(value)), inBase64(value), []string{hex.EncodeToString([]byte(value))})
	if !utf8.ValidString(value) {
		return all
	}
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); isDistinctive(line) {
			all = append(all, escaped(line)...)
		}
		// A file of settings gives away its values one at a time.
		if match := assignment.FindStringSubmatch(line); match != nil && isDistinctive(match[1]) {
			all = append(all, escaped(strings.TrimSpace(match[1]))...)
		}
	}
	return all
}

// escaped returns a value as it is, and with the escapes that change more than its quoting.
func escaped(value string) []string {
	if !utf8.ValidString(value) {
		return []string{value}
	}
	with := func(escape func(rune) string) string {
		var text strings.Builder
		for _, r := range value {
			if i := strings.IndexRune("\n\r\t", r); i >= 0 {
				text.WriteString([]string{`\n`, `\r`, `\t`}[i])
			} else {
				text.WriteString(escape(r))
			}
		}
		return text.String()
	}
	where := func(needed func(rune) bool, escape func(rune) string) string {
		return with(func(r rune) string {
			if needed(r) {
				return escape(r)
			}
			return string(r)
		})
	}
	isNotASCII := func(r rune) bool { return r < ' ' || r > '~' }
	inJSON := func(r rune) (text string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			text += fmt.Sprintf(`\u%04x`, unit)
		}
		return text
	}
	inYAML := func(r rune) string {
		switch {
		case r <= 0xff:
			return fmt.Sprintf(`\x%02X`, r)
		case r <= 0xffff:
			return fmt.Sprintf(`\u%04X`, r)
		}
		return fmt.Sprintf(`\U%08X`, r)
	}
	asBytes := func(r rune) string { return `\x` + strings.ReplaceAll(fmt.Sprintf("% x", string(r)), " ", `\x`) }
	query := url.QueryEscape(value)
	path := strings.ReplaceAll(query, "+", "%20")
	all := []string{
		value,
		where(unicode.IsControl, inJSON),
		where(isNotASCII, inJSON), // Python's
		where(func(r rune) bool { return r < ' ' || strings.ContainsRune("<>&", r) }, inJSON), // Go's
		where(isNotASCII, inYAML),
		where(func(r rune) bool { return r < ' ' || r > 0xffff }, inYAML), // libyaml's, where it may write Unicode
		where(isNotASCII, asBytes),
		query, path, strings.ReplaceAll(path, "%2F", "/"),
		html.EscapeString(value),
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// inBase64 returns what base64 makes of a value, alone and at each alignment within a longer text.
func inBase64(value string) (all []string) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for before := range 3 {
			// The characters at both ends depend on the neighbours.
			text := encoding.EncodeToString(append(make([]byte, before), value...))
			all = append(all, text[(before*8+5)/6:(before+len(value))*8/6])
		}
	}
	// The programs base64 and openssl break their lines, and echo gives them a newline to encode.
	for _, input := range []string{value, value + "\n"} {
		for _, width := range []int{76, 64} {
			for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, []byte(input)), width) {
				all = append(all, string(line))
			}
		}
	}
	return all
}

package evidence

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"
	"github.com/kballard/go-shellquote"
	"gopkg.in/yaml.v3"
	"pgregory.net/rapid"

	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/testenv"
	"mctl/pkg/yaml11"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %.500q\nwant %.500q", got, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func modeOf(t *testing.T, path string) string {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	return info.Mode().String()
}

func maskOf(name, value string) Mask {
	return NewMask(Fingerprints([]model.Secret{{Name: name, Value: value}}))
}

func TestASecretIsMaskedHoweverItIsQuoted(t *testing.T) {
	text := func(data []byte, _ error) string { return string(data) }
	inJSON := func(s string) string { return text(json.Marshal(s)) }
	quotings := map[string]func(string) string{
		"plain": func(s string) string { return s }, "JSON": inJSON, "URL": url.QueryEscape,
		"JSON in JSON":    func(s string) string { return inJSON(inJSON(s)) },
		"shell in JSON":   func(s string) string { return inJSON(shellescape.Quote(s)) },
		"shell":           shellescape.Quote,
		"backslashes":     func(s string) string { return shellquote.Join(s) },
		"YAML":            func(s string) string { return text(yaml.Marshal(map[string]string{"key": s})) },
		"the inventory":   func(s string) string { return text(yaml11.Marshal(yaml11.Mapping{{Key: "key", Value: s}})) },
		"lines of a log":  func(s string) string { return strings.ReplaceAll(s, "\n", "\nJan 1 web app: ") },
		"a terminal's CR": func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	}
	// Each line has the canary, which no quoting changes, among characters that some do.
	noise := rapid.StringOfN(rapid.RuneFrom([]rune("ab1 '\"\\$&<>/:#%\té€😀")), 0, 50, -1)
	line := rapid.Custom(func(t *rapid.T) string { return noise.Draw(t, "before") + "CANARY" + noise.Draw(t, "after") })
	rapid.Check(t, func(t *rapid.T) {
		secret := strings.Join(rapid.SliceOfN(line, 1, 3).Draw(t, "lines"), "\n")
		mask := maskOf("token", secret)
		for name, quote := range quotings {
			if got := mask.Text("| " + quote(secret) + " |"); strings.Contains(got, "CANARY") || !strings.HasPrefix(got, "| ") || !strings.HasSuffix(got, " |") {
				t.Fatalf("%s: %q", name, got)
			}
		}
		before, after := noise.Draw(t, "user"), noise.Draw(t, "rest")
		encoded := base64.StdEncoding.EncodeToString([]byte(before + secret + after))
		inner := encoded[len(before)*4/3+2:][:len(secret)*4/3-3]
		if got := mask.Text(encoded); len(inner) > 5 && strings.Contains(got, inner) || len(strings.ReplaceAll(got, "*", "")) > len(encoded)-len(inner) {
			t.Fatalf("base64: %q", got)
		}
	})
}

func TestASecretIsMaskedAsPythonAndTheProgramBase64WriteIt(t *testing.T) {
	mask := maskOf("token", "pä€😀ss 'word'")
	for _, text := range []string{`p\u00e4\u20ac\ud83d\ude00ss 'word'`, `p\xE4\u20AC\U0001F600ss\` + "\n  " + `\ 'word'`, `p\xc3\xa4\xe2\x82\xac\xf0\x9f\x98\x80ss \'word\'`} {
		equal(t, strings.TrimRight(mask.Text(text), `\'`), "***")
	}
	long := strings.Repeat("0123456789", 7) + "abc"
	encoded := base64.StdEncoding.EncodeToString([]byte(long + "\n"))
	equal(t, maskOf("token", long).Text("log: "+encoded[:76]+"\nlog: "+encoded[76:]+"\n"), "log: ***\nlog: ***\n")
}

func TestAShortOrCommonValueIsMaskedOnlyWhereItStandsAsItsVariable(t *testing.T) {
	for _, c := range []struct{ name, value, text, want string }{
		{"pin", "4711", "pid 4711: spin=4711 pin=4711 PIN='4711' pin=1", "pid 4711: spin=4711 pin=*** PIN='***' pin=1"},
		{"vault_pin", "4711", `{"pin": 4711, "pid": 4711, "log": "\npin=4711 {\"pin\": \"4711\"}"}`, `{"pin": ***, "pid": 4711, "log": "\npin=*** {\"pin\": \"***\"}"}`},
		{"pin", "4711", "  pin:\n  - 1\n  - 4711\n  pid: 4711\n  pin: |\n    a\n\n    4711\n", "  pin:\n  - 1\n  - ***\n  pid: 4711\n  pin: |\n    a\n\n    ***\n"},
		{"pin", "4711", `data: {pin: NDcxMQ==, more: 4711} {'pin': [1, 4711]}`, `data: {pin: ***, more: 4711} {'pin': [1, ***]}`},
		{"url", "a b", "url: pg://me:a b@db\nname: a b", "url: pg://me:***@db\nname: a b"},
		{"user", "postgres", "postgres[7]: ready user=postgres", "postgres[7]: ready user=***"},
		{"", "4711", "pid 4711 pin=4711 size=47110", "pid 4711 pin=*** size=47110"},
	} {
		equal(t, maskOf(c.name, c.value).Text(c.text), c.want)
	}
}

func TestASecretIsMaskedWhereverABlockEnds(t *testing.T) {
	testenv.Slow(t)
	mask := NewMask(Fingerprints([]model.Secret{{Name: "a", Value: "plum-orchid"}, {Name: "pin", Value: "4711"}}))
	const line, masked = "plum-orchid pin=4711\n", "*** pin=***\n"
	for shift := 0; shift < len(line); shift += 4 { // so that an end falls inside each secret
		// Only the lines around the two ends of what is held back have secrets.
		text := func(line string) string {
			around := strings.Repeat(line, 20)
			return strings.Repeat("\n", blockSize-heldBack-100+shift) + around + strings.Repeat("\n", heldBack-500) + around + strings.Repeat("\n", 9000)
		}
		if got := mask.Text(text(line)); got != text(masked) {
			t.Fatalf("shifted by %d: %q", shift, strings.Fields(got))
		}
	}
}

func TestABinaryFileKeepsItsLength(t *testing.T) {
	equal(t, maskOf("a", "plum-orchid").Text("\x00plum-orchid\x00"), "\x00***********\x00")
}

func TestEveryValueOfAVaultIsASecret(t *testing.T) {
	for _, c := range []struct{ vault, text, want string }{
		{"db:\n  users: [{name: bob, key: 0123456}]\nurl: 'pg://plum@{{ host }}'\n", "users key=0123456 bob name=bob pg://plum@web", "users key=*** bob name=*** ***web"},
		{"plum-orchid\n", "a plum-orchid", "a ***"},
		{"plum: or#", "a plum: or#", "a ***"},
		{"# settings\nexport TOKEN='plum-orchid'\nPORT=80\n", "Bearer plum-orchid on 80", "Bearer *** on 80"},
		{"TOKEN=plum-orchid\n", "Bearer plum-orchid", "Bearer ***"},
	} {
		equal(t, NewMask(Fingerprints(inVault([]byte(c.vault)))).Text(c.text), c.want)
	}
}

func TestAnArchiveInAVaultHasFewFingerprintsWhateverItsSize(t *testing.T) {
	archive := strings.Repeat("\xff\x00plum-orchid", 100_000)
	if n := len(Fingerprints(inVault([]byte(archive)))); n == 0 || n > longestSpelledOut/longestPiece {
		t.Errorf("it has %d", n)
	}
}

func TestALabRemembersItsSecretsWithoutHoldingThem(t *testing.T) {
	dir := state.At(t.TempDir())
	check(t, os.Mkdir(dir.Path(), 0o700))
	remember := func(n int) string {
		check(t, RememberVault(dir, fmt.Appendf(nil, "token: plum-orchid-%d\n", n)))
		return read(t, fingerprintsFile(dir))
	}
	first := remember(1)
	equal(t, remember(1), first)
	check(t, os.WriteFile(fingerprintsFile(dir), []byte(first+"\n{\"length\": 1"), 0o600)) // as after a kill
	equal(t, strconv.FormatBool(strings.Contains(remember(2), "orchid")), "false")
	remembered, err := Remembered(dir)
	check(t, err)
	equal(t, NewMask(remembered).Text("plum-orchid-1, plum-orchid-2, plum-orchid-3"), "***, ***, plum-orchid-3")
}

// The fixture is never edited: it stands for the labs that people already have.
func TestFingerprintsOfFormatOneStillMask(t *testing.T) {
	dir := state.At(t.TempDir())
	check(t, os.CopyFS(dir.Path(), os.DirFS("../../testdata/masks-v1")))
	remembered, err := Remembered(dir)
	check(t, err)
	equal(t, NewMask(remembered).Text("plum-orchid pin=4711"), "*** pin=***")
}

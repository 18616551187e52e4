package evidence

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"mctl/pkg/ssh"
)

func TestEvidenceHasNoPrivateKey(t *testing.T) {
	pair, err := ssh.NewRSAKeyPair()
	if err != nil {
		t.Fatal(err)
	}
	key, gone, long := pair.Private(), "[a private key was left out]", strings.Repeat("x", 3<<20)
	encoded := func(text string) string { return "data: " + base64.StdEncoding.EncodeToString([]byte(text)) + "\n" }
	certificate := encoded("-----BEGIN CERTIFICATE-----\nMIIB")
	wrapped := func(separator string) string {
		return strings.Join(regexp.MustCompile(`.{1,76}`).FindAllString(base64.StdEncoding.EncodeToString([]byte(key)), -1), separator)
	}
	for text, want := range map[string]string{
		"log: " + wrapped("\nlog: ") + "\nlog: that is all.":                               "log: " + gone + "\nlog: that is all.",
		`{"stdout": "` + wrapped(`\n`) + `", "stdout_lines": ["` + wrapped(`", "`) + `"]}`: `{"stdout": "` + gone + `", "stdout_lines": ["` + gone + `"]}`,
		certificate + encoded(key):                                   certificate + "data: " + gone + "\n",
		"before\n" + key + "after":                                   "before\n" + gone + "\nafter",
		"a: " + strings.ReplaceAll(key+key, "\n", `\n`) + " b\nnext": "a: " + gone + `\n` + gone + `\n b` + "\nnext",
		"log: " + strings.ReplaceAll(key, "\n", "\r\nlog: ") + "end": "log: " + gone + "\r\nlog: end",
		key[:200] + strings.Repeat("\n", 197) + "later":              gone + "later",
		long + "\x00\xff\n" + pair.Public():                          long + "\x00\xff\n" + pair.Public(),
	} {
		var got strings.Builder
		if err := copyWithoutKeys(&got, strings.NewReader(text)); err != nil || got.String() != want {
			t.Errorf("got %.200q, %v, want %.200q", got.String(), err, want)
		}
	}
}

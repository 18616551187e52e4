package yaml11

import (
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
	"pgregory.net/rapid"
)

func TestWhatYAML11WouldReadAsAnotherTypeIsQuoted(t *testing.T) {
	got, err := Marshal(Mapping{
		{"on", []any{"yes", "N", "0755", "52:54:00:12:34:56", "1e3", "~", "", "2001-01-01"}},
		{"plain", []any{"web 1", "/srv/app", "10.0.0.1/24", "2GiB", true, nil, int64(3), 3.0, 1e21}},
		{"templates", map[string]any{"own": Literal("{{ a }}"), "users": "{{ a }}"}},
	})
	const want = `"on": - "yes" - "N" - "0755" - "52:54:00:12:34:56" - "1e3" - "~" - "" - "2001-01-01" ` +
		`plain: - web 1 - /srv/app - 10.0.0.1/24 - 2GiB - true - null - 3 - 3.0 - 1.0e+21 ` +
		`templates: own: !unsafe "{{ a }}" users: "{{ a }}"`
	if err != nil || strings.Join(strings.Fields(string(got)), " ") != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAnyTextIsReadBackAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-y0-9 .:/#'"\\@-]{0,6}`)).Draw(t, "text")
		document, err := Marshal(Mapping{{"key", text}})
		var read struct {
			Key  any
			Line []any
		}
		if err == nil {
			err = yaml.Unmarshal(append(document, "line: ["+Scalar(text)+"]"...), &read)
		}
		if err != nil || read.Key != text || read.Line[0] != text {
			t.Fatalf("got %#v, %v", read, err)
		}
	})
}

func TestAValueThatYAMLCannotHoldIsNamed(t *testing.T) {
	if _, err := Marshal(Mapping{{"users", []any{"ada", "\xff"}}}); err == nil || !strings.HasPrefix(err.Error(), "users: item 2: ") {
		t.Errorf("got %v", err)
	}
}

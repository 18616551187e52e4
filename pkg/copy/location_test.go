package copy

import "testing"

func TestACopysArgumentsSayWhereTheyAre(t *testing.T) {
	for arg, want := range map[string]Location{
		"web:/a:b":     {"web", "/a:b"},
		"web:":         {"web", ""},
		"web[2:4]:x/":  {"web[2:4]", "x/"},
		"/^w(?:eb)/:x": {"/^w(?:eb)/", "x"},
		"./a:b":        {"", "/cwd/./a:b"},
		"/tmp/a:b":     {"", "/tmp/a:b"},
		"conf/.":       {"", "/cwd/conf/."},
	} {
		other := "db:"
		if want.Target != "" {
			other = "here"
		}
		if sources, _, err := ParseLocations("/cwd", []string{arg, other}); err != nil || sources[0] != want {
			t.Errorf("%s: got %q, %v; want %q", arg, sources, err, want)
		}
	}
}

func TestACopyHasTheHostOnOneSide(t *testing.T) {
	for _, args := range [][]string{{"a", "b"}, {"web:a", "db:b"}, {"a", "web:a", "db:"}, {"", "web:"}} {
		if _, _, err := ParseLocations("/cwd", args); err == nil {
			t.Errorf("%q is accepted", args)
		}
	}
}

func FuzzPlaces(f *testing.F) {
	f.Add("web[2:4]:/a:b", "./c:d")
	f.Add("/tmp/a", "/^w(?:eb)/:")
	f.Fuzz(func(t *testing.T, from, to string) {
		sources, destination, err := ParseLocations("/cwd", []string{from, to})
		if err != nil {
			return
		}
		if (sources[0].Target == "") == (destination.Target == "") {
			t.Errorf("%q and %q are on the same side", from, to)
		}
		for arg, p := range map[string]Location{from: sources[0], to: destination} {
			whole := p.Target+":"+p.Path == arg
			if p.Target == "" {
				whole = p.Path[0] == '/' && (p.Path == arg || p.Path == "/cwd/"+arg)
			}
			if !whole {
				t.Errorf("%q is read as %q", arg, p)
			}
		}
	})
}

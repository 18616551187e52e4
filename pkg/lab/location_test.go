package lab

import "testing"

func TestACopysArgumentsSayWhereTheyAre(t *testing.T) {
	for arg, want := range map[string]location{
		"web:/a:b":     {"web", "/a:b"},
		"web:":         {"web", ""},
		"web[2:4]:x/":  {"web[2:4]", "x/"},
		"/^w(?:eb)/:x": {"/^w(?:eb)/", "x"},
		"./a:b":        {"", "/cwd/./a:b"},
		"/tmp/a:b":     {"", "/tmp/a:b"},
		"conf/.":       {"", "/cwd/conf/."},
	} {
		other := "db:"
		if want.target != "" {
			other = "here"
		}
		if sources, _, err := parseLocations("/cwd", []string{arg, other}); err != nil || sources[0] != want {
			t.Errorf("%s: got %q, %v; want %q", arg, sources, err, want)
		}
	}
}

func TestACopyHasTheHostOnOneSide(t *testing.T) {
	for _, args := range [][]string{{"a", "b"}, {"web:a", "db:b"}, {"a", "web:a", "db:"}, {"", "web:"}} {
		if _, _, err := parseLocations("/cwd", args); err == nil {
			t.Errorf("%q is accepted", args)
		}
	}
}

func FuzzPlaces(f *testing.F) {
	f.Add("web[2:4]:/a:b", "./c:d")
	f.Add("/tmp/a", "/^w(?:eb)/:")
	f.Fuzz(func(t *testing.T, from, to string) {
		sources, destination, err := parseLocations("/cwd", []string{from, to})
		if err != nil {
			return
		}
		if (sources[0].target == "") == (destination.target == "") {
			t.Errorf("%q and %q are on the same side", from, to)
		}
		for arg, p := range map[string]location{from: sources[0], to: destination} {
			whole := p.target+":"+p.path == arg
			if p.target == "" {
				whole = p.path[0] == '/' && (p.path == arg || p.path == "/cwd/"+arg)
			}
			if !whole {
				t.Errorf("%q is read as %q", arg, p)
			}
		}
	})
}

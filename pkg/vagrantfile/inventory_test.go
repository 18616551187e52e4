package vagrantfile

import "testing"

func TestRangesDoNotMultiplyWithoutEnd(t *testing.T) {
	for pattern, want := range map[string]int{"a[0:99]-[0:99]": 10_000, "a[0:99]-[0:100]": 1, "a[0:9999][0:9999]": 1, "a[0:9999:2][a:b]": 10_000} {
		if got := len(expandRange(pattern)); got != want {
			t.Errorf("%s gives %d names, want %d", pattern, got, want)
		}
	}
}

func FuzzInventory(f *testing.F) {
	f.Add("web1 a='b c' # d\n[g]\nweb[1:2] ansible_host=127.0.0.1:22\n[g:vars]\nx=1\n[h:children]\ng")
	f.Fuzz(func(t *testing.T, text string) {
		web := &machine{name: "web1", original: "web1", spec: newMap(Place{}), vars: newMap(Place{})}
		c := &converter{lab: &recordedLab{}, notes: map[string]*Note{}, machines: []*machine{web}, byName: map[string]*machine{"web1": web}}
		ini := inventory{converter: c, own: web, groups: newMap(Place{}), hostVars: newMap(Place{}), known: map[string]*machine{}}
		ini.readINI(text)
		for host := range ini.hostVars.fields() {
			if host != "web1" {
				t.Errorf("%q has variables, and is no machine", host)
			}
		}
		if len(c.notes) > 0 && !ini.hasOtherHosts {
			t.Error("a host was renamed or left out, and the inventory counts as usable")
		}
	})
}

package vagrantfile

import (
	"reflect"
	"strings"
	"testing"

	"mctl/pkg/machinefile"

	"pgregory.net/rapid"
)

func TestAnyTextReachesTheLabUnchanged(t *testing.T) {
	pieces := []string{
		"\n", "\n", " ", "  ", "\t", "\r", "a", "é", "😀", "\u00a0", "\u2028", "“", "\x1b", "#", ": ", "- ", ",", "[", "{", "}", "'", `"`, `\`, "|", "*", "&", "!", "%", "@",
		"$", "${env:X}", "${machine:name}", "${env:-x}", "${X}", "yes", "null", "~", "1.10", "0755", "12", "<<", "---", "?", "=",
	}
	p := projectOf(t, "")
	rapid.Check(t, func(r *rapid.T) {
		s := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(r, "pieces"), "")
		item := newText(machinefile.Escape(s), Place{})
		vars := newMap(Place{}).set("alone", item).set("list", newList(item, newMap(Place{}).set("k"+s, item)))
		machine := newMap(Place{}).set("image", newText("example/base", Place{})).set("vars", vars)
		note := Note{Places: []Place{{s, 1}}, Message: s, leftOut: blockLines(vars)}
		text := render(s, []Note{note}, newMap(Place{}).set("machines", newMap(Place{}).set("m", machine)))
		got := map[string]any(p.load(t, text).Machines[0].Vars)
		if want := map[string]any{"alone": s, "list": []any{s, map[string]any{"k" + s: s}}}; !reflect.DeepEqual(got, want) {
			r.Fatalf("got %q from:\n%s", got, text)
		}
	})
}

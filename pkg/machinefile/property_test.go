package machinefile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mctl/pkg/model"
	"mctl/pkg/yaml11"

	"pgregory.net/rapid"
)

func TestAnyQuotedTextSurvivesAsAVar(t *testing.T) {
	enterLab(t)
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"$", "${env:N}", "${machine:", "}", "no", ": ", "#", "e\u0301", "\u212b"}))
	rapid.Check(t, func(t *rapid.T) {
		text := " " + strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		lab := mustLoad(t, withImage+"machines: {a: {vars: {v: "+asScalar(text)+"}}}")
		equal(t, lab.Machines[0].Vars, model.Vars{"v": text})
	})
}

func TestTypingANumberLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[-+]?[0-9]{1,22}(\.[0-9]{0,5})?`).Draw(t, "text")
		written := fmt.Sprint(inferType(text))
		if f, ok := inferType(text).(float64); ok {
			written, text = strconv.FormatFloat(f, 'f', -1, 64), strings.TrimSuffix(text, ".0")
		}
		equal(t, written, text)
	})
}

func TestARangeSelectsItsPartOfACount(t *testing.T) {
	enterLab(t)
	rapid.Check(t, func(t *rapid.T) {
		first, count := rapid.IntRange(0, 120).Draw(t, "first"), rapid.IntRange(1, 30).Draw(t, "count")
		from := rapid.IntRange(0, count-1).Draw(t, "from")
		to := rapid.IntRange(from, count-1).Draw(t, "to")
		lab := mustLoad(t, fmt.Sprintf(withImage+"machines: {m: {count: %d, first: %d, ports: 1000:1}}", count, first))
		got, err := lab.Select([]string{fmt.Sprintf("m[%d:%d]", first+from, first+to)})
		equal(t, err, nil)
		equal(t, got, lab.Machines[from:to+1])
		equal(t, int(got[0].Ports[0].Host.Port()), 1000+from)
	})
}

func TestDependenciesLoadExactlyWhenTheyCanAllStart(t *testing.T) {
	enterLab(t)
	names := []string{"a", "b", "c", "d", "e"}
	rapid.Check(t, func(t *rapid.T) {
		content, waiting := withImage+"machines:\n", map[string][]string{}
		for _, name := range names {
			waiting[name] = rapid.SliceOfN(rapid.SampledFrom(names), 0, 2).Draw(t, name)
			content += fmt.Sprintf("  %s: {depends_on: [%s]}\n", name, strings.Join(waiting[name], ", "))
		}
		for range names {
			for name, needs := range waiting {
				if !slices.ContainsFunc(needs, func(n string) bool { _, ok := waiting[n]; return ok }) {
					delete(waiting, name)
				}
			}
		}
		_, err := load(t, content)
		equal(t, err == nil, len(waiting) == 0)
	})
}

// asScalar returns a YAML scalar that Load reads back as text.
func asScalar(text string) string { return yaml11.Scalar(Escape(text)) }

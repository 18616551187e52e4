package machinefile

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mctl/pkg/model"
)

// loadIn leaves the working directory alone, which fuzzing needs for its corpus.
func loadIn(t failer, dir, content string) (*Lab, error) {
	path := filepath.Join(dir, "m.yaml")
	write(t, path, content)
	return Load(path, testEnv, Kinds)
}

func FuzzLoad(f *testing.F) {
	for _, c := range problemCases(f) {
		f.Add(reveal(c.content))
	}
	f.Add(fullLab)
	f.Add(targetLab)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		lab, err := loadIn(t, dir, content)
		if err != nil {
			problems, _ := errors.AsType[Problems](err)
			equal(t, strings.Count(err.Error(), "\n")+1, len(problems))
			return
		}
		for _, m := range lab.Machines {
			equal(t, errors.Join(checkInventoryName(m.Name), checkHostname(m.Hostname)), nil)
			equal(t, m.Image != "" || lab.CheckFiles() != nil, true)
			equal(t, m.CPUs > 0 && m.Memory > 0 && !slices.Contains(m.DependsOn, m.Name), true)
		}
		for _, s := range lab.Steps {
			equal(t, s.Name != "" && s.Action != nil && (AnsibleOf(s) == nil || len(AnsibleOf(s).Playbooks) > 0), true)
		}
	})
}

func FuzzSize(f *testing.F) {
	for _, seed := range []string{"2G", "1.5 gb", "2048", "1,5G"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := memorySizes.parse(text); err == nil {
			again, _ := memorySizes.parse(strconv.FormatInt(int64(size/model.MiB), 10))
			equal(t, again, size)
		}
	})
}

func FuzzPort(f *testing.F) {
	for _, seed := range []string{"8080:80", "0.0.0.0:53:53/udp", "[::1]:1:2/tcp"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if port, err := parsePort(text, 0); err == nil {
			again, _ := parsePort(port.String(), 0)
			equal(t, again, port)
		}
	})
}

func FuzzSelect(f *testing.F) {
	lab, err := loadIn(f, f.TempDir(), targetLab)
	equal(f, err, nil)
	for _, seed := range []string{"shop", "web*", "web[1:3]", "/^d/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		machines, err := lab.Select([]string{target})
		equal(t, len(machines) > 0, err == nil)
	})
}

func FuzzLimit(f *testing.F) {
	lab, err := loadIn(f, f.TempDir(), targetLab)
	equal(f, err, nil)
	groups := map[string]*Group{}
	for i, g := range lab.Groups {
		groups[g.Name] = &lab.Groups[i]
	}
	apply := func(patterns ...string) ([]string, bool) {
		var limit []located[string]
		for _, pattern := range patterns {
			limit = append(limit, located[string]{value: pattern, node: &node{}})
		}
		l, all := &loader{}, Names(lab.Machines)
		hosts, _ := l.applyLimit(all, limit, newMatcher(all, groups))
		return hosts, len(l.problems) == 0
	}
	f.Add("shop:!web[0]", "&~w.b[1-3]")
	f.Add("web[1:2], c*", "localhost")
	f.Fuzz(func(t *testing.T, a, b string) {
		hosts, valid := apply(a, b)
		if swapped, stillValid := apply(b, a); valid || stillValid {
			equal(t, stillValid, valid)
			equal(t, swapped, hosts)
		}
	})
}

func TestHostPatternsSplitAsInAnsible(t *testing.T) {
	equal(t, HostPatternTerms("web[1:2]:!db\t&a"), []string{"web[1:2]", "!db", "&a"})
	equal(t, HostPatternTerms("a[:b[c: d]e:"), []string{"a[", "b[c: d]e"})
	equal(t, HostPatternTerms("a:b, c"), []string{"a:b", "c"})
	equal(t, HostPatternTerms(""), nil)
}

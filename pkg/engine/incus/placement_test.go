package incus

import (
	"fmt"
	"strings"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

func online(name string, gib model.Size, groups ...string) member {
	return member{Member: api.Member{Name: name, Status: api.Online, Architecture: "x86_64", Groups: groups}, free: gib * model.GiB}
}

func container(name string, gib model.Size, host string) model.Spec {
	return model.Spec{Name: name, Kind: model.Container, Memory: gib * model.GiB, Host: host}
}

func TestMachinesGoWhereTheMostMemoryIsLeft(t *testing.T) {
	evacuated, arm, onA := online("a", 9), online("b", 9), container("old", 3, "")
	evacuated.Status, arm.Architecture = "Evacuated", "aarch64"
	noKVM, armInGroup := online("a", 9), online("b", 9, "g")
	noKVM.noVMs, armInGroup.Architecture = true, "aarch64"
	one := []model.Spec{container("x", 2, "")}
	for name, c := range map[string]struct {
		members []member
		engine.Placement
		want string
	}{
		"the largest first":           {[]member{online("a", 4), online("b", 2)}, engine.Placement{New: append(one, container("y", 4, ""))}, "map[x:b y:a]"},
		"the pinned first":            {[]member{online("a", 3, "g"), online("b", 2)}, engine.Placement{New: append(one, container("y", 2, "@g"))}, "map[x:b y:a]"},
		"only members that take them": {[]member{evacuated, arm, online("c", 2)}, engine.Placement{New: one}, "map[x:c]"},
		"VMs where they can run":      {[]member{noKVM, online("b", 2)}, engine.Placement{New: append(one, model.Spec{Name: "vm", Memory: model.GiB})}, "map[vm:b x:a]"},
		"a group of mixed members":    {[]member{armInGroup, online("c", 2, "g")}, engine.Placement{New: []model.Spec{container("x", 1, "@g")}}, "map[x:c]"},
		"beside those that start":     {[]member{online("a", 4), online("b", 2)}, engine.Placement{New: one, Starting: []model.Spec{onA}}, "map[x:b]"},
		"in place of those that stop": {[]member{online("a", 0), online("b", 2)}, engine.Placement{New: one, Stopping: []model.Spec{onA}}, "map[x:a]"},
		"no member is large enough":   {[]member{online("a", 1), online("b", 1)}, engine.Placement{New: one}, "x does not fit"},
		"overcommitted":               {[]member{online("a", 1)}, engine.Placement{New: one, Overcommit: true}, "map[x:a]"},
		"its own member is full":      {[]member{online("a", 1), online("b", 9)}, engine.Placement{Starting: []model.Spec{onA}}, "the member a lacks 2 GiB of memory to start old"},
		"its member takes none":       {[]member{evacuated}, engine.Placement{New: []model.Spec{container("x", 1, "a")}}, "no member that `host: a` allows"},
	} {
		chosen, err := spread(c.members, "x86_64", c.Placement, func(model.Spec) string { return "a" })
		got := fmt.Sprint(chosen)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAThousandMachinesSpreadEvenlyOverThirtyMembers(t *testing.T) {
	var members []member
	var p engine.Placement
	for i := range 30 {
		members = append(members, online(fmt.Sprint("m", i), 64))
	}
	for i := range 1000 {
		p.New = append(p.New, container(fmt.Sprint("machine", i), 1, ""))
	}
	chosen, err := spread(members, "x86_64", p, func(model.Spec) string { return "a" })
	counts := map[string]int{}
	for _, name := range chosen {
		counts[name]++
	}
	for _, m := range members {
		if n := counts[m.Name]; err != nil || n < 33 || n > 34 {
			t.Fatalf("%s has %d machines: %v", m.Name, n, err)
		}
	}
}

package boot

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/saved"
	"mctl/pkg/state"
)

// A starter is an engine that only starts machines, and has one shape for each size of memory.
type starter struct {
	engine.Lab
	engine.Cloner
	mu      sync.Mutex
	started []string
}

func (s *starter) Capabilities() engine.Capabilities { return engine.Capabilities{Cloner: s} }

func (s *starter) Start(_ context.Context, m model.Spec) error {
	if m.Name == "broken" {
		return errors.New("it does not start")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = append(s.started, m.Name)
	return nil
}

func (*starter) Shape(_ context.Context, m model.Spec) (engine.Shape, error) {
	if m.Memory == 0 {
		return engine.Shape{WhyCold: "it has no memory"}, nil
	}
	return engine.Shape{Digest: m.Memory.String()}, nil
}

func target(name string, from model.State) *Machine {
	return &Machine{Machine: &guest.Machine{Record: state.Machine{Spec: model.Spec{Name: name}}}, Target: true, From: from}
}

func TestMachinesResumeAfterThoseTheyDependOnAndNeverAheadOfABoot(t *testing.T) {
	eng := new(starter)
	p := Phase{Engine: eng, Limit: 4, Emit: event.Discard, Machines: []*Machine{
		target("web", model.Suspended), target("db", model.Paused), target("dns", model.Running),
		target("queue", model.Stopped), target("worker", model.Suspended), target("broken", model.Suspended), target("client", model.Paused),
	}}
	machines := map[string]*Machine{}
	for _, m := range p.Machines {
		machines[m.Record.Name] = m
	}
	p.resume(t.Context(), machines, map[string][]string{"web": {"db", "dns"}, "worker": {"queue"}, "client": {"broken"}})()
	if !slices.Equal(eng.started, []string{"db", "web"}) {
		t.Errorf("it has started %v", eng.started)
	}
	for name, want := range map[string]model.State{"web": model.Running, "db": model.Running, "worker": model.Suspended, "broken": model.Suspended, "client": model.Paused} {
		if m := machines[name]; m.From != want || (want == model.Running && !m.Record.ClockBehind) {
			t.Errorf("%s is %s, want %s. Its clock is to be set: %t", name, m.From, want, m.Record.ClockBehind)
		}
	}
}

func TestMachinesOfOneShapeShareATemplateAndTheOthersSayWhyTheyBootCold(t *testing.T) {
	var notices []string
	p := Phase{Engine: new(starter), Emit: func(e event.Event) { notices = append(notices, e.Message) }}
	for i, memory := range []model.Size{1, 0, 2, 1, 0, 2} {
		m := target(string(rune('a'+i)), model.NotCreated)
		m.Record.Memory, m.Warm = memory*model.GiB, i < 5
		p.Machines = append(p.Machines, m)
	}
	users, err := p.assignTemplates(t.Context(), saved.Templates{})
	if err != nil {
		t.Fatal(err)
	}
	a, c, d, f := p.Machines[0], p.Machines[2], p.Machines[3], p.Machines[5]
	if !slices.EqualFunc(users, [][]*Machine{{a, d}, {c}}, slices.Equal) || a.template != d.template || a.template == c.template || f.template != nil {
		t.Errorf("the templates have the users %v", users)
	}
	if got := strings.Join(notices, "; "); got != "booting b, e cold: it has no memory" {
		t.Errorf("it said %q", got)
	}
}

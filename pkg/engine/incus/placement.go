package incus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// vmOverhead is what QEMU and Incus's helpers are allowed beside a VM's own memory.
const vmOverhead = 256 * model.MiB

// A member is a host with what it has to give. A daemon that is not in a cluster is one without a name.
type member struct {
	api.Member
	cores int
	free  model.Size
	// noVMs says that it is known to run only containers.
	noVMs bool
}

// survey returns the members that the project may use. One that does not answer counts as offline.
func (e *Engine) survey(ctx context.Context) ([]member, error) {
	listed := []api.Member{{Status: api.Online, Architecture: e.architecture()}}
	if e.clustered() {
		if err := e.api.Do(ctx, "", func(ctx context.Context) (err error) {
			listed, err = e.api.Members(ctx)
			return err
		}); err != nil {
			return nil, err
		}
	}
	listed = slices.DeleteFunc(listed, e.isOutsideProject)
	members, failures := make([]member, len(listed)), make([]error, len(listed))
	var asking sync.WaitGroup
	for i, m := range listed {
		if members[i].Member = m; m.Status != api.Online {
			continue
		}
		asking.Go(func() {
			failures[i] = e.api.Do(ctx, m.Name, func(ctx context.Context) error {
				has, err := api.Get[api.Resources](ctx, e.api, api.At("resources").On(m.Name))
				members[i].cores, members[i].free = has.CPU.Total, model.Size(has.Memory.Total-has.Memory.Used)
				return err
			})
			if errors.As(failures[i], new(*api.OfflineError)) {
				members[i].Status, failures[i] = api.Offline, nil
			}
		})
	}
	asking.Wait()
	return members, cmp.Or(failures...)
}

func (e *Engine) isOutsideProject(m api.Member) bool {
	groups := strings.FieldsFunc(e.project.Config["restricted.cluster.groups"], func(r rune) bool { return r == ',' || r == ' ' })
	limited := e.clustered() && e.project.Config["restricted"] == "true" && len(groups) > 0
	return limited && !slices.ContainsFunc(m.Groups, func(group string) bool { return slices.Contains(groups, group) })
}

// runsVMs reports whether a member does, or without a name the daemon that answers.
func (e *Engine) runsVMs(ctx context.Context, member string) bool {
	server := e.server
	if member != "" {
		server = api.Server{} // one that does not answer gets no VM
		_ = e.api.Do(ctx, member, func(ctx context.Context) (err error) {
			server, err = api.Get[api.Server](ctx, e.api, api.At().On(member))
			return err
		})
	}
	return strings.Contains(server.Environment.Driver, "qemu")
}

// answersTo reports whether `host` names the member or one of its groups.
func (m member) answersTo(host string) bool {
	group, isGroup := strings.CutPrefix(host, "@")
	return (isGroup && slices.Contains(m.Groups, group)) || host == m.Name
}

// takes reports whether a new machine may go to the member, by the rules of Incus's own scheduler.
func (m member) takes(machine model.Spec, architecture string) bool {
	scheduling := m.Config["scheduler.instance"]
	switch {
	case m.Status != api.Online || (m.noVMs && machine.Kind != model.Container):
		return false
	case machine.Host == m.Name:
		return true
	case m.Architecture != architecture:
		return false
	case machine.Host == "":
		return scheduling == "" || scheduling == "all"
	}
	return m.answersTo(machine.Host) && scheduling != "manual"
}

func need(m model.Spec) model.Size {
	if m.Kind == model.Container {
		return m.Memory
	}
	return m.Memory + vmOverhead
}

// place names the members itself, because Incus's scheduler counts instances, not memory, and counts
// wrongly while several are being made. Only a placement scriptlet is left to decide.
func (l lab) place(ctx context.Context, p engine.Placement) (map[string]json.RawMessage, error) {
	members, err := l.e.survey(ctx)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.New, func(m model.Spec) bool { return m.Kind != model.Container }) {
		var asking sync.WaitGroup
		for i, m := range members {
			asking.Go(func() { members[i].noVMs = m.Status == api.Online && !l.e.runsVMs(ctx, m.Name) })
		}
		asking.Wait()
	}
	chosen, err := spread(members, l.e.architecture(), p, l.member)
	scripted := l.e.server.Config["instances.placement.scriptlet"] != ""
	placed := map[string]json.RawMessage{}
	for _, m := range p.New {
		if scripted {
			chosen[m.Name] = m.Host
		}
		placed[m.Name] = private{Member: chosen[m.Name]}.encode()
	}
	if scripted {
		return placed, err
	}
	l.e.mu.Lock()
	defer l.e.mu.Unlock()
	l.e.room = map[string]model.Size{}
	for _, m := range members {
		l.e.room[m.Name] = m.free
	}
	return placed, err
}

// spread gives each new machine the member with the most memory left, and takes that off the members.
func spread(members []member, architecture string, p engine.Placement, memberOf func(model.Spec) string) (map[string]string, error) {
	var problems error
	for i := range members {
		host := &members[i]
		var starting []string
		for _, m := range p.Stopping {
			if memberOf(m) == host.Name {
				host.free += need(m)
			}
		}
		for _, m := range p.Starting {
			if memberOf(m) == host.Name && host.Status == api.Online {
				host.free, starting = host.free-need(m), append(starting, m.Name)
			}
		}
		if host.free < 0 && !p.Overcommit {
			problems = errors.Join(problems, fmt.Errorf("the member %s lacks %s of memory to start %s: lower `memory`, start fewer, or pass --overcommit",
				host.Name, -host.free, strings.Join(starting, ", ")))
		}
	}
	// Those with the least choice go first, and then the largest.
	freedom := func(m model.Spec) int {
		switch {
		case m.Host == "":
			return 2
		case strings.HasPrefix(m.Host, "@"):
			return 1
		}
		return 0
	}
	chosen := map[string]string{}
	for _, m := range slices.SortedStableFunc(slices.Values(p.New), func(a, b model.Spec) int {
		return cmp.Or(cmp.Compare(freedom(a), freedom(b)), cmp.Compare(need(b), need(a)))
	}) {
		var best *member
		for i := range members {
			if members[i].takes(m, architecture) && (best == nil || members[i].free > best.free) {
				best = &members[i]
			}
		}
		switch {
		case best == nil:
			return chosen, errors.Join(problems, fmt.Errorf("%s: %s takes a new %s now: see `incus cluster list`", m.Name, noMember(m.Host), instanceType(m.Kind)))
		case best.free < need(m) && !p.Overcommit:
			return chosen, errors.Join(problems, fmt.Errorf("%s does not fit: it takes %s of memory, and beside the lab's other machines %s has that much; %s has the most, %s\n"+
				"  Lower `memory`, start fewer, or pass --overcommit.", m.Name, need(m), noMember(m.Host), best.Name, max(0, best.free)))
		}
		chosen[m.Name], best.free = best.Name, best.free-need(m)
	}
	return chosen, problems
}

func noMember(host string) string {
	if host == "" {
		return "no member"
	}
	return "no member that `host: " + host + "` allows"
}

// moveIfRoom returns the member that a placed machine is to go to: the preferred one if that has room left.
func (e *Engine) moveIfRoom(m model.Spec, preferred string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	placed := readPrivate(m).Member
	if m.Host != "" || e.room[preferred] < need(m) {
		return placed
	}
	e.room[preferred] -= need(m)
	e.room[placed] += need(m)
	return preferred
}

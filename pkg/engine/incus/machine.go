package incus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
	"mctl/pkg/network"
)

// A lab is the engine.Lab of Incus.
type lab struct {
	e     *Engine
	label engine.Label
	network.Forwarders
}

func (l lab) Capabilities() engine.Capabilities {
	can := engine.Capabilities{
		Execute: l.execute, AddressesInUse: l.addresses, FindImage: l.e.findImage, CheckImage: checkImage, PrefersUEFI: lacksBIOS(l.e.server.Environment.Version),
		ForgetHostKeys: l.forgetHostKeys, RelayHost: l.relayHost,
		Snapshotter: l, CheckRevert: l.checkRevert, Saver: l, Copier: l,
	}
	if l.e.clustered() {
		can.Place = l.place
	}
	return can
}

// private is the Private data of a machine on Incus. Its JSON form is a stored format.
type private struct {
	// Member is where the machine is, or is to be made. It is known even while that member is offline.
	Member string         `json:"member,omitempty"`
	MTUs   map[string]int `json:"mtus,omitempty"`
}

func readPrivate(m model.Spec) (kept private) {
	_ = json.Unmarshal(m.Private, &kept) // a new machine has none
	return kept
}

func (p private) encode() json.RawMessage {
	text, _ := json.Marshal(p) // it holds only strings and numbers
	return text
}

func (l lab) name(m model.Spec) string { return instanceName(l.label, m.Name) }

func (l lab) path(m model.Spec, below ...string) api.Path {
	return api.At(append([]string{"instances", l.name(m)}, below...)...)
}

func (l lab) member(m model.Spec) string {
	return cmp.Or(l.e.location(l.name(m)), readPrivate(m).Member)
}

var errNotCreated = errors.New("Incus has no instance for it")

// on runs work with a machine's instance as it is now, or fails with errNotCreated. The work may be repeated.
func (l lab) on(ctx context.Context, m model.Spec, work func(context.Context, api.Instance) error) error {
	return l.e.api.Do(ctx, l.member(m), func(ctx context.Context) error {
		i, err := l.instance(ctx, m)
		if err != nil {
			return err
		}
		return work(ctx, i)
	})
}

// ifCreated is on for work that is done already if there is no instance.
func (l lab) ifCreated(ctx context.Context, m model.Spec, work func(context.Context, api.Instance) error) error {
	if err := l.on(ctx, m, work); !errors.Is(err, errNotCreated) {
		return err
	}
	return nil
}

func (l lab) instance(ctx context.Context, m model.Spec) (api.Instance, error) {
	i, err := api.Get[api.Instance](ctx, l.e.api, l.path(m))
	switch {
	case api.IsNotFound(err) || (err == nil && i.Config[labKey] != l.label.ID):
		return i, errNotCreated
	case err == nil:
		l.e.note(i)
	}
	return i, err
}

func (l lab) act(ctx context.Context, i api.Instance, action string) error {
	return api.Change(ctx, l.e.api, http.MethodPut, api.At("instances", i.Name, "state"), api.Action{Action: action, Force: action == "stop", Timeout: -1})
}

// Inspect has little to find: an instance and its disk come and go together, and do not need their image.
func (l lab) Inspect(ctx context.Context, machines []model.Spec) (map[string]engine.Condition, error) {
	conditions := map[string]engine.Condition{}
	if len(machines) == 0 {
		return conditions, nil
	}
	addresses, err := get[[]string](ctx, l.e, api.At("instances"))
	if err != nil {
		return conditions, err
	}
	exists := map[string]bool{}
	for _, address := range addresses {
		exists[api.NameIn(address)] = true
	}
	for _, m := range machines {
		conditions[m.Name] = engine.Condition{RootDiskGone: !exists[l.name(m)]}
	}
	return conditions, nil
}

func (l lab) Create(ctx context.Context, spec engine.Definition) error {
	if spec.From.ID != "" {
		return l.restore(ctx, spec)
	}
	settings := l.settings(spec)
	if err := l.reserveAddresses(ctx, spec, settings); err != nil {
		return err
	}
	return l.create(ctx, spec, readPrivate(spec.Machine).Member, settings, api.Source{Type: "image", Fingerprint: spec.Machine.Image.Base})
}

func (l lab) create(ctx context.Context, spec engine.Definition, member string, wanted api.Settings, source api.Source) error {
	m := spec.Machine
	return l.e.api.Do(ctx, cmp.Or(l.e.location(l.name(m)), member), func(ctx context.Context) error {
		i, err := l.instance(ctx, m)
		if err == nil && i.Config[uuidKey] != m.UUID && spec.New {
			// Incus went on making it after the command that asked for it was killed.
			if err = l.delete(ctx, i); err == nil {
				err = errNotCreated
			}
		}
		if errors.Is(err, errNotCreated) {
			request := api.NewInstance{Settings: wanted, Name: l.name(m), Type: instanceType(m.Kind), Source: source}
			l.e.locate(request.Name, member)
			if err = api.Change(ctx, l.e.api, http.MethodPost, api.At("instances").On(member), request); err != nil || source.Type == "image" {
				return err
			}
			i, err = l.instance(ctx, m)
		}
		if err != nil {
			return err
		}
		return l.e.update(ctx, i.Name, func(s *api.Settings) { apply(s, wanted, source.Type == "copy") })
	})
}

// update changes an instance's settings, and keeps what others have set.
func (e *Engine) update(ctx context.Context, instance string, change func(*api.Settings)) error {
	return api.Update(ctx, e.api, api.At("instances", instance), func(s *api.Settings) error {
		change(s)
		return nil
	})
}

func clone(s api.Settings) api.Settings {
	s.Config, s.Devices = maps.Clone(s.Config), maps.Clone(s.Devices)
	return s
}

func (l lab) Start(ctx context.Context, m model.Spec) error {
	defer l.e.expect(l.name(m), model.Running)
	return l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		switch stateOf(i) {
		case model.Running:
			return nil
		case model.Paused:
			return l.act(ctx, i, "unfreeze")
		}
		if err := l.stop(ctx, i); err != nil {
			return err
		}
		// A member that comes back starts the instances that it ran.
		switch err := l.act(ctx, i, "start"); {
		case api.Says(err, "firmware") && m.Firmware == model.BIOS:
			return fmt.Errorf("%w\n  This Incus finds no BIOS. Install SeaBIOS there, or set `firmware: uefi` and run `mctl up --recreate`.", err)
		case !api.Says(err, "already running"):
			return err
		}
		return nil
	})
}

func (l lab) Shutdown(ctx context.Context, m model.Spec) error {
	l.e.expect(l.name(m), model.Stopped)
	return l.ifCreated(ctx, m, func(ctx context.Context, i api.Instance) error {
		if stateOf(i) != model.Running {
			return nil
		}
		// The timeout ends only Incus's wait for the guest, which holds up other operations.
		_, err := api.Begin(ctx, l.e.api, http.MethodPut, l.path(m, "state"), api.Action{Action: "stop", Timeout: 1})
		return err
	})
}

func (l lab) PowerOff(ctx context.Context, m model.Spec) error {
	if err := l.ifCreated(ctx, m, l.stop); err != nil {
		return err
	}
	return l.StopForwarder(ctx, m)
}

func (l lab) stop(ctx context.Context, i api.Instance) error {
	l.e.expect(i.Name, model.Stopped)
	if stateOf(i) == model.Stopped {
		return nil
	}
	if err := l.act(ctx, i, "stop"); !api.Says(err, "already stopped") {
		return err
	}
	return nil
}

func (l lab) Remove(ctx context.Context, m model.Spec, _ []string) error {
	if err := l.StopForwarder(ctx, m); err != nil || m.UUID == "" {
		return err
	}
	return l.ifCreated(ctx, m, l.delete)
}

func (l lab) delete(ctx context.Context, i api.Instance) error {
	path := api.At("instances", i.Name)
	failure := l.stop(ctx, i)
	if failure == nil {
		failure = l.e.api.Delete(ctx, path)
	}
	if failure == nil {
		return nil
	}
	// An operation that a killed command has left running may have been quicker.
	if _, err := api.Get[api.Instance](ctx, l.e.api, path); api.IsNotFound(err) {
		return nil
	}
	return failure
}

func (l lab) Pause(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, m, model.Running, "freeze")
}

func (l lab) Unpause(ctx context.Context, m model.Spec) error {
	return l.shift(ctx, m, model.Paused, "unfreeze")
}

func (l lab) shift(ctx context.Context, m model.Spec, from model.State, action string) error {
	return l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		if stateOf(i) != from {
			return nil
		}
		return l.act(ctx, i, action)
	})
}

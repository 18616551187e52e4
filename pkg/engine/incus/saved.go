package incus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// A checkpoint is a stopped copy of each machine, on no network.
const (
	checkpointKey = "user.mctl.checkpoint"
	// restsOnKey names the checkpoint that an instance, or the machine that it is a copy of, was restored from.
	restsOnKey = "user.mctl.restored-from"
	// cloudInitID is Incus's instance id for cloud-init, which takes a boot with a new one for a first boot.
	cloudInitID = "volatile.cloud-init.instance-id"
)

func savedPrefix(checkpoint string) string { return "mctl-cache-" + checkpoint + "-" }

func savedName(checkpoint, machine string) string { return savedPrefix(checkpoint) + namePart(machine) }

func (l lab) HostCompatibility(context.Context, []model.Spec) (engine.HostCompatibility, error) {
	return engine.HostCompatibility{Host: l.e.architecture(), NoMemory: "mctl saves no memory on Incus"}, nil
}

// Save leaves nothing for Unpause to end: Incus finishes a copy by itself.
func (l lab) Save(ctx context.Context, as engine.Source, machines []model.Spec) error {
	return engine.ForEach(ctx, machines, func(ctx context.Context, m model.Spec) error { return l.saveMachine(ctx, as, m) })
}

func (l lab) saveMachine(ctx context.Context, c engine.Source, m model.Spec) error {
	return l.on(ctx, m, func(ctx context.Context, i api.Instance) error {
		saved := api.NewInstance{
			Settings: clone(i.Settings), Name: savedName(c.ID, m.Name), Type: instanceType(m.Kind),
			Source: api.Source{Type: "copy", Instance: i.Name, InstanceOnly: true},
		}
		// A copy gets whatever it is not given from its source.
		saved.Description = "Machine " + m.Name + " in a checkpoint of mctl's cache"
		saved.Config = api.Config{checkpointKey: c.ID, labKey: "", uuidKey: "", snapshotKey: "", "boot.autostart": "false", cloudInitID: i.Config[cloudInitID]}
		removeNICs(saved.Settings)
		if err := l.e.api.Delete(ctx, api.At("instances", saved.Name)); err != nil { // from an attempt that was cut off
			return err
		}
		return api.Change(ctx, l.e.api, http.MethodPost, api.At("instances").On(l.member(m)), saved)
	})
}

func (l lab) Digest(ctx context.Context, id string) (_ string, size int64, _ error) {
	instances, err := l.e.instances(ctx)
	var parts []string
	for _, i := range instances {
		if !strings.HasPrefix(i.Name, savedPrefix(id)) {
			continue
		}
		if i.Config == nil {
			return "", 0, &api.OfflineError{Member: i.Location}
		}
		parts, size = append(parts, fmt.Sprint(i.Name, i.Created.UnixNano(), i.LastUsed.Unix())), size+l.e.diskUsage(ctx, i)
	}
	slices.Sort(parts)
	return digest(parts...), size, err
}

// diskUsage returns zero where the pool does not count it.
func (e *Engine) diskUsage(ctx context.Context, i api.Instance) int64 {
	used, _ := get[api.InstanceState](ctx, e, api.At("instances", i.Name, "state"))
	return max(0, used.Disks["root"].Usage)
}

func (l lab) restore(ctx context.Context, spec engine.Definition) error {
	saved, err := get[api.Instance](ctx, l.e, api.At("instances", savedName(spec.From.ID, spec.Machine.Name)))
	if err != nil {
		return err
	}
	// On its own member the pool clones it, and to another it is sent whole.
	member := l.e.moveIfRoom(spec.Machine, saved.Location)
	settings := l.settings(spec)
	// A new lab opens its storage only after it has chosen a checkpoint.
	settings.Architecture, settings.Devices["root"]["pool"] = saved.Architecture, saved.Devices["root"]["pool"]
	settings.Config["boot.autostart"], settings.Config[cloudInitID] = "", saved.Config[cloudInitID]
	return l.create(ctx, spec, member, settings, api.Source{Type: "copy", Instance: saved.Name, InstanceOnly: true})
}

// DeleteSaved implements engine.Engine.
func (e *Engine) DeleteSaved(ctx context.Context, id string) error {
	instances, err := e.instances(ctx)
	for _, i := range instances {
		if i.Config[checkpointKey] == id && strings.HasPrefix(i.Name, savedPrefix(id)) {
			err = errors.Join(err, e.api.Do(ctx, e.location(i.Name), func(ctx context.Context) error { return e.api.Delete(ctx, api.At("instances", i.Name)) }))
		}
	}
	return err
}

// ListSaved implements engine.Engine.
func (e *Engine) ListSaved(ctx context.Context) (copies []engine.SavedCopy, _ error) {
	instances, err := e.instances(ctx)
	parts, users := map[string][]api.Instance{}, map[string][]string{}
	for _, i := range instances {
		if id := i.Config[checkpointKey]; id != "" && strings.HasPrefix(i.Name, savedPrefix(id)) {
			parts[id] = append(parts[id], i)
		} else if i.Config == nil && strings.HasPrefix(i.Name, "mctl-cache-") {
			// A prune must not take a checkpoint for gone because its member is.
			return nil, &api.OfflineError{Member: i.Location}
		}
		users[i.Config[restsOnKey]] = append(users[i.Config[restsOnKey]], i.Name)
	}
	for id, saved := range parts {
		c := engine.SavedCopy{ID: id, UsedBy: users[id]}
		for _, i := range saved {
			c.Size += e.diskUsage(ctx, i)
		}
		copies = append(copies, c)
	}
	return copies, err
}

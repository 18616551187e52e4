package step

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/copy"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

// Vars returns the variables of the lab's machines and groups, as settings.
func (p Project) Vars() inputs.Sources {
	all := inputs.Sources{Settings: map[string]string{}, Parts: map[string]map[string]string{}}
	add := func(name string, vars model.Vars) {
		if all.Settings[name] = inputs.DigestOfVars(vars); len(vars) > 0 {
			all.Parts[name] = inputs.PartsOfVars(vars)
		}
	}
	for _, m := range p.File.Machines {
		add("the vars of "+m.Name, m.Vars)
	}
	for _, g := range p.File.Groups {
		add("the vars of group "+g.Name, g.Vars)
	}
	return all
}

// Groups returns the digest of the groups and their members.
func (p Project) Groups() string {
	groups := slices.Clone(p.File.Groups)
	for i := range groups {
		groups[i].Vars = nil
	}
	return inputs.Digest(inputs.JSON(groups))
}

// ForwardedPorts is the name of the setting that Ports returns.
const ForwardedPorts = "a forwarded port"

// Ports returns the digest of the forwarded ports, and whether the machinefile fixes them all.
func (p Project) Ports() (digest string, fixed bool) {
	var all []model.Port
	for _, m := range p.File.Machines {
		all = append(all, m.Ports...)
	}
	return inputs.Digest(inputs.JSON(all)), !slices.ContainsFunc(all, func(port model.Port) bool { return port.Auto })
}

// Mounted returns the folders that the machines read and write in place.
func (p Project) Mounted() (folders []string) {
	for _, m := range p.File.Machines {
		for _, folder := range m.Syncs {
			if folder.Type == machinefile.VirtioFS {
				folders = append(folders, folder.From)
			}
		}
	}
	return folders
}

// Synced returns the files that the machines get through their synced folders.
func (p Project) Synced() (all inputs.Sources, _ error) {
	all.Mounted = p.Mounted()
	seen := map[string]bool{}
	for _, m := range p.File.Machines {
		for _, folder := range m.Syncs {
			source := fmt.Sprintf("%q %q", folder.From, folder.Exclude)
			if seen[source] || folder.Type == machinefile.VirtioFS {
				continue
			}
			seen[source] = true
			names, err := copy.SyncedNames(folder)
			if err != nil {
				return all, fmt.Errorf("listing %s: %w", folder.From, err)
			}
			all.Synced = append(all.Synced, inputs.Listing{Root: folder.From, Names: names})
		}
	}
	return all, nil
}

// stated returns what a step says that it reads. mctl cannot see what a guest reads, so a cached
// step reads all the synced files, unless it has `inputs`.
func (p Project) stated(ctx context.Context, s machinefile.Step) (Inputs, error) {
	in, err := actionOf(s).Inputs(ctx, p)
	const name = "the step"
	parts := inputs.PartsOfJSON(in.Definition)
	for variable, digest := range inputs.PartsOfVars(in.Vars) {
		parts["the variable "+variable] = digest
	}
	in.Add(inputs.Sources{
		Settings: map[string]string{name: inputs.Digest(inputs.Digest(storedForm(s, in.Definition)), inputs.DigestOfVars(in.Vars))},
		Parts:    map[string]map[string]string{name: parts},
	})
	switch {
	case s.Cache == nil || err != nil:
	case s.Cache.Inputs == nil:
		var synced inputs.Sources
		synced, err = p.Synced()
		in.Add(synced)
	default:
		in.Patterns = s.Cache.Inputs
	}
	return in, err
}

// storedForm returns the text of which the records of running labs have a digest. Any change to it
// would make `status` report all their steps as edited.
func storedForm(s machinefile.Step, definition string) string {
	form := fmt.Sprintf(`{"Name":"","Fingerprint":"","OldKey":"","Hosts":null,"Run":"","Serial":%t,"Parallel":false,"Timeout":0,"Retries":0,`+
		`"Cache":null,"Ansible":null,"Shell":null,"File":null,"Local":null}`, s.Serial)
	field := fmt.Sprintf("%q:", strings.ToUpper(s.Kind.Key[:1])+s.Kind.Key[1:])
	before, after, _ := strings.Cut(form, field+"null")
	return before + field + definition + after
}

// KeyInputs returns all that a step states of what the checkpoint after it depends on, or why it can have none.
func (p Project) KeyInputs(ctx context.Context, s machinefile.Step) (Inputs, error) {
	switch {
	case s.Kind.ChangesHost:
		return Inputs{}, errors.New("it runs on the host, and a checkpoint holds only the guests")
	case prompts(s):
		return Inputs{}, errors.New("it asks for a password, which a checkpoint would get around")
	}
	in, err := p.stated(ctx, s)
	maps.Copy(in.Settings, in.KeySettings)
	in.Settings["the step's hosts"] = inputs.Digest(s.Hosts...)
	if s.Cache != nil {
		in.Settings["the step's cache"] = inputs.Digest(inputs.JSON(s.Cache.Inputs), fmt.Sprint(s.Cache.DisksOnly))
		in.Parts["the step's cache"] = map[string]string{"inputs": inputs.JSON(s.Cache.Inputs), "memory": fmt.Sprint(s.Cache.DisksOnly)}
	}
	return in, err
}

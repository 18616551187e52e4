package step

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
)

// Vars returns the digests of the variables of the lab's machines and groups, as settings.
func (p Project) Vars() map[string]string {
	settings := map[string]string{}
	for _, m := range p.File.Machines {
		settings["the vars of "+m.Name] = inputs.DigestOfVars(m.Vars)
	}
	for _, g := range p.File.Groups {
		settings["the vars of group "+g.Name] = inputs.DigestOfVars(g.Vars)
	}
	return settings
}

// sources returns where a step's inputs are, and the further settings of its checkpoint.
func (p Project) sources(ctx context.Context, s machinefile.Step) (sources inputs.Sources, keySettings map[string]string, err error) {
	in, err := actionOf(s).Inputs(ctx, p)
	sources = in.Sources
	sources.Settings = map[string]string{"the step": inputs.Digest(inputs.Digest(storedForm(s, in.Definition)), inputs.DigestOfVars(in.Vars))}
	maps.Copy(sources.Settings, in.Settings)
	switch {
	case s.Cache == nil:
		sources.Folders = in.Likely
	case s.Cache.Inputs == nil:
		sources.Folders, sources.MayHoldOutputs = append([]string{p.File.Dir}, in.Searched...), true
	default:
		sources.Patterns = s.Cache.Inputs
	}
	return sources, in.KeySettings, err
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

// KeySources returns all that the checkpoint after a step depends on, or why it can have none.
func (p Project) KeySources(ctx context.Context, s machinefile.Step) (inputs.Sources, error) {
	switch {
	case s.Kind.ChangesHost:
		return inputs.Sources{}, errors.New("it runs on the host, and a checkpoint holds only the guests")
	case prompts(s):
		return inputs.Sources{}, errors.New("it asks for a password, which a checkpoint would get around")
	}
	sources, keySettings, err := p.sources(ctx, s)
	maps.Copy(sources.Settings, keySettings)
	sources.Settings["the step's hosts"] = inputs.Digest(s.Hosts...)
	return sources, err
}

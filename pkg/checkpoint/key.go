package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/step/ansible"
	"mctl/pkg/yaml11"
)

// A setting is what digestOfSetting takes. None has a user's variables, whose types JSON would blur.
type setting interface {
	machinefile.Machine | machinefile.Step | []machinefile.Network | []machinefile.Hook | []machinefile.Group | state.Backend
}

func digestOfSetting[Setting setting](s Setting) string {
	text, _ := json.Marshal(s) // these types have nothing that it refuses
	return digestOf(string(text))
}

// digestOfVars goes by the text that Ansible gets, in which 1 and 1.0 differ.
func digestOfVars(vars model.Vars) string {
	text, _ := yaml11.Marshal(yaml11.Sorted(vars)) // likewise
	return digestOf(string(text))
}

// A Start is a new lab as it is about to be made.
type Start struct {
	Backend       state.Backend
	Compatibility engine.HostCompatibility
	Machines      []state.Machine
}

// booted returns the inputs of a lab that has booted and got its synced folders.
func (r *Reader) booted(ctx context.Context, start Start) (Inputs, error) {
	in := newInputs()
	in.Guessed = true
	in.Settings["mctl's set-up of guests"] = digestOf(guest.Recipe())
	in.Settings["the backend"] = digestOfSetting(state.Backend{URI: start.Backend.URI, Pool: start.Backend.Pool, Session: state.Session{Data: start.Backend.Session.Data}})
	in.Settings["the host's hypervisor or CPU"] = start.Compatibility.Host
	in.Settings["the list of machines"] = digestOf(machinefile.Names(r.file.Machines)...)
	in.Settings["the networks"] = digestOfSetting(r.file.Networks)
	in.Settings["the hooks"] = digestOfSetting(slices.DeleteFunc(slices.Clone(r.file.Hooks), func(h machinefile.Hook) bool {
		return h.Event != model.BeforeBoot && h.Event != model.AfterReady
	}))
	r.addVars(in)
	files, synced := r.walk(ctx, in, allModes), map[string]bool{}
	for _, m := range start.Machines {
		config, _ := r.file.Machine(m.Name)
		in.Settings["the image of "+m.Name] = m.Image.Digest
		in.Settings["the settings of "+m.Name] = digestOf(digestOfSetting(r.portableMachine(config)), digestOfVars(config.CloudInit))
		for _, folder := range config.Syncs {
			if source := digestOf(append([]string{folder.From, string(folder.Type)}, folder.Exclude...)...); !synced[source] {
				synced[source] = true
				if err := files.addSynced(folder); err != nil {
					return in, err
				}
			}
		}
	}
	return in, nil
}

func (r *Reader) addVars(in Inputs) {
	for _, m := range r.file.Machines {
		in.Settings["the vars of "+m.Name] = digestOfVars(m.Vars)
	}
	for _, g := range r.file.Groups {
		in.Settings["the vars of group "+g.Name] = digestOfVars(g.Vars)
	}
}

// portableMachine leaves out what is counted elsewhere, and what two copies of a lab have to differ in.
func (r *Reader) portableMachine(m machinefile.Machine) machinefile.Machine {
	m.Image, m.Vars, m.CloudInit, m.SSH.PrivateKey = "", nil, nil, r.label(m.SSH.PrivateKey)
	m.Ports, m.Syncs = slices.Clone(m.Ports), slices.Clone(m.Syncs)
	for i, port := range m.Ports {
		m.Ports[i] = model.Port{Guest: port.Guest, Protocol: port.Protocol}
	}
	for i, folder := range m.Syncs {
		m.Syncs[i].From = r.label(folder.From)
	}
	return m
}

// definition returns a digest of what a step does, wherever the lab's folder is.
func (r *Reader) definition(step machinefile.Step) string {
	labels := func(paths []string) (all []string) {
		for _, path := range paths {
			all = append(all, r.label(path))
		}
		return all
	}
	portable, vars := machinefile.Step{Serial: step.Serial}, model.Vars{}
	switch {
	case step.Shell != nil:
		portable.Shell = new(*step.Shell)
		portable.Shell.Path = r.label(step.Shell.Path)
	case step.File != nil:
		portable.File = new(*step.File)
		portable.File.From = r.label(step.File.From)
	case step.Local != nil:
		portable.Local = step.Local
	default:
		a := *step.Ansible
		a.Playbooks, a.Inventories, a.VaultIDs = labels(a.Playbooks), labels(a.Inventories), slices.Clone(a.VaultIDs)
		a.VarsFrom = labels(a.VarsFrom)
		for _, path := range []*string{&a.ExtraVarsFile, &a.VaultPasswordFile, &a.ConfigFile, &a.Galaxy, &a.Command} {
			*path = r.label(*path)
		}
		for i, id := range a.VaultIDs {
			a.VaultIDs[i].Source = r.label(id.Source)
		}
		vars, a.ExtraVars = a.ExtraVars, nil
		portable.Ansible = &a
	}
	return digestOf(digestOfSetting(portable), digestOfVars(vars))
}

func (r *Reader) play(step machinefile.Step) ansible.Run {
	return ansible.Run{Ansible: *step.Ansible, Dir: r.file.Dir, Environ: r.environ}
}

// OfStep returns the inputs of a step, as far as its edits are worth telling. Unless the step is
// cached, those are the files that it names and the folders that Ansible has beside a playbook.
func (r *Reader) OfStep(ctx context.Context, step machinefile.Step) (Inputs, error) {
	in := newInputs()
	in.Settings["the step"] = r.definition(step)
	files := r.walk(ctx, in, executable)
	var named, likely []string
	switch {
	case step.Shell != nil && step.Shell.Path != "":
		named = []string{step.Shell.Path}
	case step.File != nil:
		named = []string{step.File.From}
		files.modes = allModes
	case step.Ansible != nil:
		r.addVars(in)
		named = r.play(step).Files()
		for _, playbook := range step.Ansible.Playbooks {
			for _, folder := range []string{"roles", "tasks", "handlers", "templates", "files", "vars"} {
				likely = append(likely, filepath.Join(filepath.Dir(playbook), folder))
			}
		}
	}
	for _, path := range named {
		in.named = append(in.named, r.label(path))
	}
	err := files.addAll(named...)
	files.modes = executable
	switch {
	case step.Cache == nil:
		err = errors.Join(err, files.addAll(likely...))
	case step.Cache.Inputs == nil:
		in.Guessed = true
		err = errors.Join(err, files.addAll(r.folders(step)...))
	default:
		for _, pattern := range step.Cache.Inputs {
			err = errors.Join(err, files.addMatches(pattern))
		}
	}
	return in, err
}

// folders returns all those from which a step may read.
func (r *Reader) folders(step machinefile.Step) []string {
	folders := []string{r.file.Dir}
	if step.Ansible == nil {
		return folders
	}
	for _, playbook := range step.Ansible.Playbooks {
		folders = append(folders, filepath.Dir(playbook))
	}
	return append(folders, r.play(step).SearchedFolders()...)
}

// ofCachedStep adds to OfStep what a checkpoint depends on too.
func (r *Reader) ofCachedStep(ctx context.Context, step machinefile.Step) (Inputs, error) {
	if step.Local != nil {
		return Inputs{}, errors.New("it runs on the host, and a checkpoint holds only the guests")
	}
	if step.Ansible != nil && ansible.Prompts(*step.Ansible) {
		return Inputs{}, errors.New("it asks for a password, which a checkpoint would get around")
	}
	in, err := r.OfStep(ctx, step)
	in.Settings["the step's hosts"] = digestOf(step.Hosts...)
	if step.Ansible == nil {
		return in, err
	}
	groups := slices.Clone(r.file.Groups)
	for i := range groups {
		groups[i].Vars = nil
	}
	in.Settings["the groups"] = digestOfSetting(groups)
	for _, variable := range r.environ {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ANSIBLE_") {
			paths := filepath.SplitList(value) // if that is what it holds
			for i, path := range paths {
				paths[i] = r.pathInVariable(name, path)
			}
			in.Settings[name] = digestOf(paths...)
		}
	}
	return in, err
}

// pathInVariable returns what tells a path in one of Ansible's variables from others, and is the same in every checkout.
func (r *Reader) pathInVariable(name, path string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(r.file.Dir, "/"), "/")
	switch {
	case name == "ANSIBLE_CONFIG" || name == "ANSIBLE_VAULT_PASSWORD_FILE": // these count by their content
		return r.label(path)
	case strings.HasPrefix(path, "/"+top+"/"): // it may be elsewhere in the checkout
		path, _ = filepath.Rel(r.file.Dir, path)
	}
	return path
}

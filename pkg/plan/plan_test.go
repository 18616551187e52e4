package plan

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mctl/pkg/engine"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

func fileOf(names ...string) *machinefile.Lab {
	file := &machinefile.Lab{Dir: "/labs/shop"}
	for _, name := range names {
		file.Machines = append(file.Machines, machinefile.Machine{Name: name, Hostname: name, Image: "/base.qcow2", CPUs: 1, Memory: model.GiB})
	}
	file.Steps = []machinefile.Step{{Name: "base", Hosts: names}, {Name: "app", Hosts: names}}
	return file
}

// made returns a sound machine of the file, on which the first step has passed.
func made(file *machinefile.Lab, name string, s model.State) Machine {
	record := Decision{Machine: Absent(name), Action: Create}.NextRecord(file, model.Image{Source: "/base.qcow2"}, "id-"+name)
	record.HasDisk, record.Ready, record.Provisioned = true, true, []string{file.Steps[0].Key(name)}
	return Machine{Name: name, Record: record, State: s}
}

func inputOf(file *machinefile.Lab) Input {
	return Input{
		File: file, Machines: map[string]Machine{}, Conditions: map[string]engine.Condition{}, Targets: machinefile.Names(file.Machines),
		Steps: file.Steps, Due: func(_ machinefile.Step, passed bool) bool { return !passed },
	}
}

func TestEachConditionOfAMachineHasOneAnswer(t *testing.T) {
	type condition = engine.Condition
	const absent = model.State("")
	web := []string{"web"}
	withDisk := func(m *Machine) { m.Record.Disks = []model.Disk{{Serial: "data"}} }
	for name, c := range map[string]struct {
		state             model.State
		edit              func(*Machine)
		condition         condition
		recreate, restart []string

		action Action
		repair Repair
		from   model.State
		says   string // in the refusal or a warning
		note   string
	}{
		"absent":    {state: absent, action: Create, from: model.NotCreated},
		"running":   {state: model.Running, action: Keep, from: model.Running},
		"stopped":   {state: model.Stopped, action: Start, from: model.Stopped},
		"crashed":   {state: model.Crashed, action: Start, from: model.Crashed},
		"paused":    {state: model.Paused, action: Resume, from: model.Paused},
		"suspended": {state: model.Suspended, action: Resume, from: model.Suspended},
		"undefined": {state: model.NotCreated, action: Start, from: model.NotCreated, note: "restores it from its disk"},
		"not ready": {state: model.Running, edit: func(m *Machine) { m.Record.Ready = false }, action: Keep, from: model.Running, note: "not ready"},
		"starting":  {state: model.Running, edit: func(m *Machine) { m.Found.Starting = true }, action: Start, repair: EndStart, from: model.Running, note: "its start has not finished"},
		"half made": {
			state: model.Running, edit: func(m *Machine) { m.Record.HasDisk = false },
			action: Create, repair: RemoveRemains, from: model.NotCreated, note: "not fully created",
		},
		"half destroyed": {
			state: model.Stopped, edit: func(m *Machine) { m.Record.Destroying = true },
			action: Create, repair: RemoveRemains, from: model.NotCreated, note: "partly destroyed",
		},
		"without its keys": {
			state: model.Running, edit: func(m *Machine) { m.Record, m.Lost = state.Machine{}, ErrKeysGone },
			action: Refuse, from: model.Running, says: "mctl destroy web", note: "can only be destroyed",
		},
		"only a root disk": {
			state: absent, condition: condition{Parts: []string{"root"}},
			action: Refuse, from: model.NotCreated, says: "its keys are gone", note: "can only be destroyed",
		},
		"only a claim on an image": {state: absent, condition: condition{Parts: []string{"claim"}, RootDiskGone: true}, action: Create, from: model.NotCreated},
		"root disk gone": {
			state: model.Stopped, condition: condition{RootDiskGone: true},
			action: Recreate, repair: RemoveRemains, from: model.NotCreated, says: "so it is made anew", note: "its disk was removed",
		},
		"root disk gone, another there": {
			state: model.Stopped, edit: withDisk, condition: condition{RootDiskGone: true},
			action: Refuse, from: model.Stopped, says: "would discard its other disks", note: "its disk was removed",
		},
		"root disk gone while it runs": {state: model.Running, condition: condition{RootDiskGone: true}, action: Keep, from: model.Running, note: "its disk was removed"},
		"image gone": {
			state: model.Suspended, condition: condition{ImageGone: true},
			action: Resume, repair: RestoreImage, from: model.Suspended, note: "the image under its disk",
		},
		"storage not mounted": {
			state: model.Stopped, condition: condition{RootDiskGone: true, ImageGone: true, Location: "/mnt/pool"},
			action: Refuse, from: model.Stopped, says: "If /mnt/pool is not mounted", note: "may not be mounted",
		},
		"further disk gone": {
			state: model.Stopped, edit: withDisk, condition: condition{DisksGone: []string{"data"}},
			action: Start, from: model.Stopped, says: "gets an empty one", note: "further disks",
		},
		"network gone": {
			state: model.Running, condition: condition{LostNetworks: []string{"lan"}},
			action: Resume, repair: Suspend, from: model.Suspended, says: "suspended and resumed", note: "lost its network lan",
		},
		"network gone, and no way back": {
			state: model.Running, condition: condition{LostNetworks: []string{"lan"}, CannotSuspend: "a volume is gone"},
			action: Refuse, from: model.Running, says: "mctl reload web", note: "lost its network lan",
		},
		"edited while it runs": {
			state: model.Running, edit: func(m *Machine) { m.Record.CPUs = 2 },
			action: Keep, from: model.Running, says: "cpus: 2 -> 1 (reload)",
		},
		"edited, and reloaded":  {state: model.Running, edit: func(m *Machine) { m.Record.CPUs = 2 }, restart: web, action: Start, from: model.Stopped},
		"recreated":             {state: model.Running, recreate: web, action: Recreate, from: model.NotCreated},
		"recreated, but absent": {state: absent, recreate: web, action: Create, from: model.NotCreated},
		"recreated without its keys": {
			state: model.Stopped, edit: func(m *Machine) { m.Lost = ErrKeysGone }, recreate: web,
			action: Recreate, from: model.NotCreated, note: "can only be destroyed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputOf(fileOf("web"))
			in.Conditions["web"], in.Recreate, in.Restart = c.condition, c.recreate, c.restart
			if m := made(in.File, "web", c.state); c.state != absent {
				if c.edit != nil {
					c.edit(&m)
				}
				in.Machines["web"] = m
			}
			d := Make(in).Targets[0]
			if d.Action != c.action || d.Repair != c.repair || d.From != c.from {
				t.Errorf("got %s from %s after repair %d, want %s from %s after %d", d.Action, d.From, d.Repair, c.action, c.from, c.repair)
			}
			said := strings.Join(d.Warnings, "\n")
			if d.Refusal != nil {
				said += d.Refusal.Error()
			}
			for got, want := range map[string]string{"says " + said: c.says, "notes " + strings.Join(d.Notes, "\n"): c.note} {
				if _, text, _ := strings.Cut(got, " "); !strings.Contains(text, want) || (want == "") != (text == "") {
					t.Errorf("it %s, want %q", got, want)
				}
			}
		})
	}
}

func TestMachinesThatDoNotFitAreRefusedWithTheSum(t *testing.T) {
	in := inputOf(fileOf("db", "web", "cache"))
	in.Machines["db"] = made(in.File, "db", model.Running)
	if starting := Make(in).Starting(in.File); len(starting) != 2 || starting[0].Name != "web" {
		t.Errorf("got %+v, want web and cache", starting)
	}
	starting, host, info := in.File.Machines[1:], engine.Host{Overhead: 512 * model.MiB}, engine.Info{Hypervisor: "QEMU"}
	if err := CheckMemory(starting, 3*model.GiB, host, info); err != nil {
		t.Errorf("an exact fit gave %v", err)
	}
	const want = "starting 2 machines takes 3 GiB of memory (2 GiB for the guests, 1 GiB for QEMU), and the host has 2.5 GiB available"
	if err := CheckMemory(starting, 2560*model.MiB, host, info); !strings.HasPrefix(fmt.Sprint(err), want) {
		t.Errorf("got %v", err)
	}
}

// anyInput draws a lab with any damage. rapid prints the seed of a failure, and -rapid.seed repeats it.
func anyInput(t *rapid.T) Input {
	names := []string{"a", "b", "c", "d"}
	in := inputOf(fileOf(names...))
	someOf := func(label string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(string) bool { return rapid.Bool().Draw(t, label) })
	}
	in.Targets, in.Recreate, in.Restart = someOf("not a target"), someOf("not recreated"), someOf("not restarted")
	rarely := func(label string) bool { return rapid.IntRange(0, 3).Draw(t, label) == 3 }
	for i, name := range names {
		in.File.Machines[i].Ports = []model.Port{{Guest: 80}}
		if rarely("absent") {
			continue
		}
		m := made(in.File, name, rapid.SampledFrom([]model.State{model.NotCreated, model.Running, model.Stopped, model.Suspended, model.Paused, model.Crashed}).Draw(t, "state"))
		c := engine.Condition{RootDiskGone: rarely("root disk gone"), ImageGone: rarely("image gone")}
		m.Record.HasDisk, m.Record.Destroying = !rarely("half made"), rarely("half destroyed")
		if rarely("lost") {
			m.Record, m.Lost = state.Machine{}, ErrKeysGone
		} else if rarely("has a further disk") {
			m.Record.Disks = []model.Disk{{Serial: "data"}}
		}
		if len(m.Record.Disks) > 0 && rarely("that is gone") {
			c.DisksGone = []string{"data"}
		}
		if rarely("network gone") {
			c.LostNetworks = []string{"lan"}
		}
		in.Machines[name], in.Conditions[name] = m, c
	}
	return in
}

func TestNoPlanDiscardsDataUnasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := anyInput(t)
		p := Make(in)
		for _, d := range p.Targets {
			hasData := d.Lost != nil || (d.Made() && (d.From.Active() || !d.Condition.RootDiskGone || len(d.Condition.DisksGone) < len(d.Record.Disks)))
			if hasData && (d.IsNew() || d.Repair == RemoveRemains) && !slices.Contains(in.Recreate, d.Name) {
				t.Fatalf("%+v loses its data", d)
			}
		}
		for _, stray := range p.Strays {
			if stray.Made() || stray.Lost != nil || slices.Contains(in.Targets, stray.Name) {
				t.Fatalf("%+v is no stray", stray)
			}
		}
	})
}

func TestAMachinesAnswerDoesNotDependOnTheOtherTargets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := anyInput(t)
		before := fmt.Sprint(in.Machines, in.Conditions)
		for _, together := range Make(in).Targets {
			one := in
			one.Targets = []string{together.Name}
			if alone := Make(one).Targets[0]; !reflect.DeepEqual(alone, together) {
				t.Fatalf("alone %+v, together %+v", alone, together)
			}
		}
		if after := fmt.Sprint(in.Machines, in.Conditions); after != before {
			t.Fatalf("the input became %s", after)
		}
	})
}

func TestAPlanIsConsistentAndOnceCarriedOutLeavesNothingToDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := anyInput(t)
		p, next := Make(in), inputOf(in.File)
		next.Targets = nil
		var starting, stopping int
		for _, d := range p.Targets {
			if (d.Action == Refuse) != (d.Refusal != nil) || (d.Refusal != nil && !errors.Is(p.Refusal(), d.Refusal)) {
				t.Fatalf("%+v, and the plan refuses with %v", d, p.Refusal())
			}
			if !d.From.Active() {
				starting++
			}
			if d.State.Active() && !d.From.Active() {
				stopping++
			}
			if d.Action == Refuse {
				continue
			}
			if want := map[bool]string{true: "base app", false: "app"}[d.IsNew()]; strings.Join(d.Steps, " ") != want {
				t.Fatalf("%+v should have the steps %s", d, want)
			}
			record := d.NextRecord(in.File, model.Image{Source: "/base.qcow2"}, "new")
			if (record.UUID == "new") != d.IsNew() {
				t.Fatalf("%+v gets the UUID %s", d, record.UUID)
			}
			record.HasDisk, record.Ready, record.Provisioned = true, true, []string{in.Steps[0].Key(d.Name), in.Steps[1].Key(d.Name)}
			next.Targets, next.Machines[d.Name] = append(next.Targets, d.Name), Machine{Name: d.Name, Record: record, State: model.Running}
		}
		if len(p.Starting(in.File)) != starting || len(p.Stopping()) != stopping {
			t.Fatalf("%+v starts %v and stops %v", p, p.Starting(in.File), p.Stopping())
		}
		for _, d := range Make(next).Targets {
			if d.Action != Keep || d.Repair != NoRepair || len(d.Steps)+len(d.Notes) > 0 {
				t.Fatalf("there is more to do: %+v", d)
			}
		}
	})
}

func TestALabWithoutAnyKeysIsRefusedOnceUnlessAllOfItIsRecreated(t *testing.T) {
	in := inputOf(fileOf("db", "web"))
	in.Keyless, in.Machines["db"] = true, Machine{Name: "db", State: model.Running, Lost: ErrKeysGone}
	p := Make(in)
	if p.Targets[0].Action != Refuse || p.Targets[1].Action != Refuse || strings.Count(p.Refusal().Error(), "If their lab was moved") != 1 {
		t.Errorf("got %s and %s: %v", p.Targets[0].Action, p.Targets[1].Action, p.Refusal())
	}
	in.Recreate = []string{"db"}
	if p = Make(in); p.Targets[0].Action != Recreate || p.Targets[1].Action != Create {
		t.Errorf("with --recreate: got %s and %s", p.Targets[0].Action, p.Targets[1].Action)
	}
}

package cache

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"mctl/pkg/inputs"
	"mctl/pkg/saved"
)

// Did notes what a step has read and written on the host.
func (c *Chain) Did(step string, result inputs.Result) {
	if i := slices.Index(c.Keyed(), step); i >= c.passed {
		c.layers[i].result = result
	}
}

// Taking notes that a guest's change to a shared folder is about to be made on the host. Any goroutine may call it.
func (c *Chain) Taking(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, noted := c.taken.Writes[path]; !noted && c.passed < len(c.layers) {
		c.taken.Writing(path, inputs.Output{Before: inputs.VersionOf(path), Shared: true})
	}
}

func (c *Chain) takenOutputs() inputs.Outputs {
	outputs := inputs.Outputs{}
	for path, o := range c.taken.Writes {
		if o.After = c.request.Reader.VersionOf(path); o.Before.Kind != inputs.Absent || o.After.Kind != inputs.Absent {
			outputs[c.request.Reader.Roots().Label(path)] = o
		}
	}
	c.taken.Writes = nil
	return outputs
}

// Passed notes that the lab has come as far as a step, or with no name that it has booted and got its
// folders. It reports whether the lab is what its records say. If not, no later checkpoint is saved either.
func (c *Chain) Passed(ctx context.Context, step string) bool {
	last := slices.Index(c.Keyed(), step)
	if last == 0 {
		c.settleSent(ctx)
	}
	c.disksOnly = c.request.Compatibility.NoMemory != ""
	for ; c.passed <= last; c.passed++ {
		l := &c.layers[c.passed]
		l.Inputs.Trace, l.Outputs = l.result.Trace, l.result.Outputs.Then(c.takenOutputs())
		if why := c.whyNotSaved(ctx, *l); why != "" {
			c.giveUp(why)
			return false
		}
		c.noteWritesOfHooks(l)
		l.Key, l.Ran, c.disksOnly = l.Inputs.Digest(), time.Now().UTC(), c.disksOnly || l.cache.DisksOnly
		if c.passed > 0 {
			l.Key = inputs.Digest(c.layers[c.passed-1].Key, l.Key)
		} else {
			l.Key = inputs.Digest(c.request.fit(true).Digest(), l.Key)
		}
		c.replace(c.passed)
	}
	return last >= 0
}

func (c *Chain) giveUp(why string) {
	if c.passed < len(c.layers) {
		c.request.Emit.Notice("no checkpoint is saved from %s on, because %s", c.layers[c.passed].name(), why)
	}
	c.Stop()
}

// whyNotSaved says why a lab that is restored from here might differ from one that is built.
func (c *Chain) whyNotSaved(ctx context.Context, l layer) string {
	switch {
	case l.result.Obstacle != "":
		return l.result.Obstacle
	case l.recorded != nil && l.result.Trace == nil:
		return "what it reads was not recorded"
	case len(l.result.Unseen) > 0 && l.cache.Inputs == nil:
		return fmt.Sprintf("mctl cannot see what is read on this host when %s: list those files under the step's `cache: {inputs: […]}`",
			strings.Join(l.result.Unseen[:min(3, len(l.result.Unseen))], ", and when "))
	}
	// The guests have what the files held when the step ran.
	now, _, err := c.read(ctx, l)
	if err != nil {
		return err.Error()
	}
	mounted, err := c.readMounted(ctx)
	if err != nil {
		return err.Error()
	}
	edits := now.ChangesSince(l.Inputs).And(now.WritesSince(l.Inputs)).And(mounted.ChangesSince(c.mounted))
	edits = edits.WithoutFiles(c.Outputs().Then(l.Outputs).Has).WithoutFiles(func(label string) bool {
		return slices.ContainsFunc(c.layers, func(other layer) bool { return other.Inputs.Trace.IsLog(label) })
	})
	if len(edits) > 0 {
		return "during this run " + edits.String()
	}
	return ""
}

// readMounted reads the folders in which a guest's write cannot be told from the user's.
func (c *Chain) readMounted(ctx context.Context) (inputs.Set, error) {
	return c.request.Reader.Read(ctx, inputs.Sources{Mounted: c.request.Mounted()})
}

// noteWritesOfHooks adds those of a step's recorded inputs that have changed since the look-up, and before the step read them.
func (c *Chain) noteWritesOfHooks(l *layer) {
	if l.Inputs.Trace != nil && c.request.hasHostHooks() {
		roots := c.request.Reader.Roots()
		roots.Program = l.recorded.Program
		for label := range l.Inputs.Trace.Paths {
			if info, err := os.Lstat(roots.Path(label)); err == nil && inputs.ChangedSince(info, c.lookedUp) {
				l.ByHooks = append(l.ByHooks, label)
			}
		}
	}
	slices.Sort(l.ByHooks)
}

// replace drops the checkpoints of an earlier run of a step that has just run again.
func (c *Chain) replace(layer int) {
	for _, old := range c.stored {
		if layer == 0 || !old.Usable() || len(old.Layers) <= layer {
			continue
		}
		sameInputs := old.Layers[layer].Key == c.layers[layer].Key
		if (c.request.Again && (sameInputs || c.verdicts[old.ID].layers > layer)) || (sameInputs && len(old.Layers) == layer+1 && !c.inUse[old.ID]) {
			_ = c.request.Store.Drop(old.ID) // if it stays, the newer one still comes first
		}
	}
}

// Draft returns where the checkpoint of the layers that the lab has passed goes, and what the cache knows of it.
func (c *Chain) Draft() (saved.Store, saved.Draft) {
	d := saved.Draft{Name: c.request.File.Name, Memory: !c.disksOnly, Outputs: map[string]string{}, PassOver: slices.Collect(maps.Keys(c.passedOver))}
	// One that this lab has missed is no stand-in, whatever its key.
	for _, old := range c.stored {
		if old.Usable() {
			d.PassOver = append(d.PassOver, old.ID)
		}
	}
	all := records{Format: recordsFormat, Fit: c.request.fit(d.Memory), Sent: c.sent}
	for i, l := range c.layers[:c.passed] {
		d.Layers, all.Layers = append(d.Layers, l.Layer), append(all.Layers, l.record)
		if expires := l.Ran.Add(l.cache.MaxAge); i == 0 || expires.Before(d.Expires) {
			d.Expires = expires
		}
	}
	for label, o := range c.Outputs() {
		if isStored(o) {
			d.Outputs[o.After.Content] = c.request.Reader.Roots().Path(label)
		}
	}
	d.Inputs = []byte(inputs.JSON(all))
	if c.from != nil {
		d.RestsOn = &c.from.Lab
	}
	return c.request.Store, d
}

// Stop keeps any further checkpoint from being saved.
func (c *Chain) Stop() { c.layers = c.layers[:c.passed] }

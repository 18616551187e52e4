package cache

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/inputs"
	"mctl/pkg/saved"
	"mctl/pkg/state"
)

// Tell says what is restored, and why the next step has missed.
func (c *Chain) Tell() {
	if c.from != nil {
		c.request.Emit.Notice("cache hit: restoring %s (checkpoint %s, saved %s ago)", describeLayer(c.layers[c.passed-1].Step), c.from.ID, Age(c.from.Last().Ran))
	}
	// A miss is told of a step, unless the booted lab is all there is.
	next := max(c.passed, min(1, len(c.layers)-1))
	if next < len(c.layers) && (c.request.Everything || next > 0) && !c.request.Again {
		c.request.Emit.Notice("cache miss: %s: %s", c.layers[next].name(), c.whyMissed(next))
	}
	if c.request.Compatibility.NoMemory != "" && len(c.layers) > 0 {
		c.request.Emit.Notice("this lab's checkpoints have only its disks, and its machines boot from them (%s)", c.request.Compatibility.NoMemory)
	}
}

func describeLayer(step string) string {
	if step == "" {
		return "the booted lab"
	}
	return "the lab after step " + step
}

// whyMissed compares the lab with the most like it of the checkpoints.
func (c *Chain) whyMissed(missed int) string {
	all, _ := c.request.Store.List()
	// A step's own checkpoint says more than a later one, and one of this lab more than another's.
	likeness := func(candidate saved.Lab) int {
		score := 4 * min(c.inCommon(candidate), missed+1)
		if candidate.Name == c.request.File.Name {
			score += 2
		}
		if len(candidate.Layers) <= missed+1 {
			score++
		}
		return score
	}
	slices.SortStableFunc(all, func(a, b saved.Lab) int { return likeness(b) - likeness(a) })
	for _, candidate := range all {
		n := c.inCommon(candidate)
		switch {
		case n > missed && c.passedOver[candidate.ID] != "":
			return c.passedOver[candidate.ID]
		case n > missed:
			return "it has no checkpoint of its own"
		case !candidate.Usable() || n == len(candidate.Layers) || !c.isOfThisLab(candidate, n):
			continue
		}
		var layers map[int]inputs.Set
		list, _ := c.request.Store.Inputs(candidate.ID)
		_ = json.Unmarshal(list, &layers) // they serve only to explain a miss
		if old, listed := layers[n]; listed {
			return c.layers[n].inputs.ChangesSince(old).String()
		}
	}
	return "it has no checkpoint yet"
}

// isOfThisLab reports whether it is of use to compare a checkpoint's layer with the lab's.
func (c *Chain) isOfThisLab(candidate saved.Lab, layer int) bool {
	sameMachines := slices.EqualFunc(candidate.Machines, c.request.Machines, func(a, b state.Machine) bool { return a.Name == b.Name })
	return layer > 0 || sameMachines || candidate.Name == c.request.File.Name
}

// Age returns the time since t in its largest unit, such as "3h".
func Age(t time.Time) string {
	switch age := max(0, time.Since(t)); {
	case age >= 48*time.Hour:
		return fmt.Sprintf("%dd", age/(24*time.Hour))
	case age >= time.Hour:
		return fmt.Sprintf("%dh", age/time.Hour)
	case age >= time.Minute:
		return fmt.Sprintf("%dm", age/time.Minute)
	default:
		return fmt.Sprintf("%ds", age/time.Second)
	}
}

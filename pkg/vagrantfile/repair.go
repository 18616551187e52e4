package vagrantfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/step/kinds"
)

// repair loads the machinefile, and removes what the loader refuses until it passes. It
// returns the machines' names.
func (c *converter) repair() ([]string, error) {
	// Paths are relative to the file, so the draft must lie where the result will.
	draft, err := os.CreateTemp(c.Dir, ".mctl-import-*.yaml")
	if err != nil {
		return nil, fmt.Errorf("writing a machinefile in %s: %w", c.Dir, err)
	}
	draft.Close()
	defer os.Remove(draft.Name())
	for {
		if err := os.WriteFile(draft.Name(), render("", nil, c.doc), 0o600); err != nil {
			return nil, err
		}
		lab, err := machinefile.Load(draft.Name(), c.LookupEnv, kinds.All)
		if err == nil {
			err = lab.CheckFiles()
		}
		if err == nil {
			return machinefile.Names(lab.Machines), nil
		}
		problems, _ := errors.AsType[machinefile.Problems](err)
		// All are located first, since taking one out renumbers its neighbours.
		var trails [][]link
		for _, p := range problems {
			trails = append(trails, trail(c.doc, "."+p.Path))
		}
		progress := false
		for i, p := range problems {
			progress = c.removeRefused(trails[i], c.reason(p, trails[i])) || progress
		}
		if !progress {
			draftPosition := regexp.MustCompile(`(?m)^.*\.mctl-import-\d+\.yaml[:\d]*`)
			reasons := draftPosition.ReplaceAllString(c.redactMessage(err.Error()), " ")
			return nil, Error(fmt.Sprintf("%s makes no valid machinefile:\n%s", filepath.Base(c.File), reasons))
		}
	}
}

// reason returns the text of a problem for a note. A missing file is named as the machinefile
// writes it.
func (c *converter) reason(p machinefile.Problem, trail []link) string {
	if quoted, err := strconv.QuotedPrefix(p.Message); err == nil && strings.Contains(p.Message, "does not exist") && len(trail) > 0 {
		return strconv.Quote(trail[len(trail)-1].item.text) + p.Message[len(quoted):]
	}
	return c.redactMessage(p.Message)
}

// redactMessage hides the values of variables that the loader quotes.
func (c *converter) redactMessage(message string) string {
	for _, name := range c.secrets {
		if value, _ := c.LookupEnv(name); value != "" {
			message = strings.ReplaceAll(message, value, "${env:"+name+"}")
		}
	}
	return message
}

// A link leads from a map or a list to one of its items.
type link struct {
	parent, item *value
	key          string // empty in a list
}

// trail follows a path such as .machines.web.ports[0] as far as it goes.
func trail(v *value, path string) (longest []link) {
	reached := 0
	for i, item := range v.items {
		l, step := link{parent: v, item: item}, fmt.Sprintf("[%d]", i)
		if v.kind == mapping {
			l.key = v.keys[i]
			step = "." + l.key
		}
		// Names may have dots in them, so more than one can fit.
		if rest, found := strings.CutPrefix(path, step); found && strings.IndexAny(rest+".", ".[") == 0 && len(step) > reached {
			longest, reached = append([]link{l}, trail(item, rest)...), len(step)
		}
	}
	return longest
}

// removeRefused removes the refused value, with as much around it as cannot work without it. It
// reports whether anything changed.
func (c *converter) removeRefused(trail []link, reason string) bool {
	depth := removable(trail)
	if depth < 0 {
		return false
	}
	l, at := trail[depth], trail[len(trail)-1].item.at
	i := slices.Index(l.parent.items, l.item)
	if i < 0 {
		return false
	}
	part := newList(l.item)
	if l.key != "" {
		part = newMap(at).set(l.key, l.item)
	}
	if l.key == "image" {
		c.leaveOut(part, at, "the image is now %s, since %s", noImage, reason)
		l.parent.items[i] = newText(noImage, at)
		return l.item.text != noImage
	}
	c.leaveOut(part, at, "left out, since %s", reason)
	l.parent.removeAt(i)
	// An empty list stays only where it keeps one under defaults from applying.
	above := trail[depth-1]
	overrides := trail[0].key == "machines" && c.doc.get("defaults").get(above.key) != nil
	if len(l.parent.items) == 0 && above.key != "" && (depth == 1 || l.key == "" && !overrides) {
		above.parent.take(above.key)
	}
	return true
}

// removable returns the index of the link whose item has to be removed, or -1.
func removable(trail []link) int {
	var keys []string
	for _, l := range trail {
		keys = append(keys, l.key)
	}
	last := len(trail) - 1
	switch {
	case last < 1:
		return -1
	case keys[0] == "provision" && last >= 3 && slices.Contains(strings.Fields("galaxy vars_from config_file vault_password_file extra_vars env verbose"), keys[3]):
		return last
	case keys[0] == "provision" || keys[0] == "hooks":
		return 1
	case keys[0] == "machines" && (last == 1 || keys[2] == "count" || keys[2] == "first"):
		return -1
	}
	if i := slices.Index(keys, "sync"); i > 0 && i < last && keys[i+1] == "" {
		return i + 1
	}
	if last > 1 && keys[last-1] == "" && (keys[last] == "name" || keys[last] == "size") {
		return last - 1
	}
	return last
}

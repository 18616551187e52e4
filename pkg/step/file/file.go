// Package file is the step that copies a file or a folder into each guest.
package file

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"mctl/pkg/copy"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
)

// An Action copies a file or a folder into each guest.
type Action struct {
	From       string // absolute, on the host
	To         string // in the guest, where a relative path begins at the user's home
	Privileged bool
}

// Kind is the step with the key file.
var Kind = step.NewKind(machinefile.Kind{Key: "file", InGuests: true}, "Copies a file or a folder into each guest.",
	machinefile.Object(Action{Privileged: true},
		machinefile.Field("from", "The file or folder on the host.",
			machinefile.FileOrFolderPath(), func(a *Action, v string) { a.From = v }),
		machinefile.Field("to", "Its path in the guest; a relative one begins at the user's home.",
			machinefile.Line("a path"), func(a *Action, v string) { a.To = v }),
		machinefile.Field("privileged", "Whether it is written as root. Default: true.",
			machinefile.Boolean(), func(a *Action, v bool) { a.Privileged = v }),
	).Requiring("from", "to"))

// Identity returns what tells an unnamed step from other file steps.
func (a Action) Identity(paths func(...string) string) []string { return []string{paths(a.From), a.To} }

// Inputs are the step's settings, and what it sends.
func (a Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, _ error) {
	in.Sent = []string{a.From}
	a.From = p.Label(a.From)
	in.Definition = inputs.JSON(a)
	return in, nil
}

// Run copies into each machine.
func (a Action) Run(ctx context.Context, env *step.Env) error {
	// A folder becomes its destination on every run, and not only while that is missing.
	if info, err := os.Stat(a.From); err == nil && info.IsDir() && !strings.HasSuffix(a.To, "/") {
		a.From += "/."
	}
	return env.InGuests(ctx, func(ctx context.Context, g *step.Guest) error {
		err := g.Do(ctx, func(ctx context.Context, client *ssh.Client) error {
			return copy.Guest{Client: client, User: g.User, Privileged: a.Privileged}.Upload(ctx, []string{a.From}, a.To)
		})
		if errors.Is(err, copy.ErrDenied) && !a.Privileged {
			return fmt.Errorf("%w (`privileged: true` writes as root)", err)
		}
		return err
	})
}

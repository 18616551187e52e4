package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
)

// confirm returns a function that asks before machines' data is discarded.
func (a *app) confirm(ctx context.Context, force bool, verb string) lab.Confirm {
	return func(machines []string) error {
		names := strings.Join(machines, ", ")
		question := fmt.Sprintf("%s %s, and discard all data there?", verb, names)
		noTerminal := usage.Errorf("this discards the data of %s, and there is no terminal to ask on: pass -f to go ahead", names)
		return a.askUser(ctx, force, question, noTerminal)
	}
}

// askUser returns nil if force is set or the user answers yes, and noTerminal if it cannot ask.
func (a *app) askUser(ctx context.Context, force bool, question string, noTerminal error) error {
	switch {
	case force:
		return nil
	case !ui.IsTerminal(a.Stdin):
		return noTerminal
	}
	yes, err := ui.Confirm(ctx, a.Stdin, a.Stderr, question)
	if err == nil && !yes {
		return errors.New("nothing was changed")
	}
	return err
}

package cli

import (
	"context"
	"fmt"

	"mctl/pkg/access"
	"mctl/pkg/workspace"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "console [MACHINE]",
		Short:   "Attach to a machine's serial console; Ctrl-] leaves it",
		Example: `  mctl console db`,
		Args:    cobra.MaximumNArgs(1),
		RunE: a.brief(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			return access.Console(ctx, f, args, a.Stdin, a.Stdout, func(machine string) (func(), error) {
				if f.Terminal == nil {
					return func() {}, nil
				}
				fd := int(f.Terminal.Fd())
				cooked, err := term.MakeRaw(fd)
				fmt.Fprintf(a.Stderr, "On the console of %s. Ctrl-] leaves it.\r\n", machine)
				return func() {
					_ = term.Restore(fd, cooked)
					fmt.Fprintln(a.Stderr)
				}, err
			})
		}),
	}
}

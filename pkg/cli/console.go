package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"mctl/pkg/lab"
)

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "console [MACHINE]",
		Short:   "Attach to a machine's serial console; Ctrl-] leaves it",
		Example: `  mctl console db`,
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Console(ctx, f, args, a.Stdin, a.Stdout, func(machine string) (func(), error) {
				if f.Terminal == nil {
					return func() {}, nil
				}
				fd := int(f.Terminal.Fd())
				previous, err := term.MakeRaw(fd)
				fmt.Fprintf(a.Stderr, "On the console of %s. Ctrl-] leaves it.\r\n", machine)
				return func() {
					_ = term.Restore(fd, previous)
					fmt.Fprintln(a.Stderr)
				}, err
			})
		}),
	}
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/step/ansible"
)

func (a *app) inventoryCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "inventory",
		Short:   "Print an Ansible inventory of the ready machines",
		Example: `  mctl inventory > inventory.yaml && ansible -i inventory.yaml all -m ping`,
		Args:    cobra.NoArgs,
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
			inventory, err := lab.Inventory(ctx, f)
			if err != nil {
				return err
			}
			document, err := ansible.InventoryJSON(inventory)
			if err != nil {
				return err
			}
			return result(a, document, string(inventory))
		}),
	}
}

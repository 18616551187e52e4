package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mctl/pkg/admin"

	"github.com/spf13/cobra"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and say how to fix what it lacks",
		Long: `Checks the backend and its socket, QEMU, KVM, firmware, networks and firewalls,
virtiofsd, the pool's space, memory, ssh, rsync and Ansible, and prints the command
that fixes each shortcoming on this distribution. In a lab's folder it checks that
lab's backend, and what that lab needs. Exits 1 on a problem, and 0 on warnings.`,
		Example: `  mctl doctor
  mctl doctor --uri qemu+ssh://big/system
  mctl doctor --json | jq -r '.checks[].fix // empty'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			o, err := a.options(command)
			if err != nil {
				return err
			}
			findings, err := admin.Doctor(command.Context(), o)
			if err != nil {
				return err
			}
			sound := !slices.ContainsFunc(findings, func(f admin.Finding) bool { return f.Verdict == admin.Problem })
			err = result(a, struct {
				OK     bool            `json:"ok"`
				Checks []admin.Finding `json:"checks"`
			}{sound, findings}, describeFindings(findings))
			if err == nil && !sound {
				return errors.New("fix the problems above, and run `mctl doctor` again")
			}
			return err
		},
	}
}

// describeFindings never folds a line, so that a fix can be copied whole.
func describeFindings(findings []admin.Finding) string {
	const indent = "\n         "
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-8s %s: %s", f.Verdict, f.Check, strings.ReplaceAll(f.Message, "\n", indent))
		if f.Fix != "" {
			text.WriteString(indent + "To fix it: " + f.Fix)
		}
		text.WriteString("\n")
	}
	return text.String()
}

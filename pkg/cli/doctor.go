package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/doctor"
	"mctl/pkg/lab"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and say how to fix what it lacks",
		Long: `Checks the backend and its socket, QEMU, KVM, firmware, networks and firewalls,
virtiofsd, the pool's space, memory, ssh and Ansible, and prints the command
that fixes each problem on this distribution. In a lab's folder it checks that
lab's backend, and what that lab needs. Exits 1 on a problem, and 0 on warnings.`,
		Example: `  mctl doctor
  mctl doctor --uri qemu+ssh://big/system
  mctl doctor --json | jq -r '.checks[].fix // empty'`,
		Args: cobra.NoArgs,
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, _ []string) error {
			findings, err := doctor.Examine(ctx, o)
			if err != nil {
				return err
			}
			healthy := !slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Verdict == doctor.Problem })
			err = result(a, struct {
				OK     bool             `json:"ok"`
				Checks []doctor.Finding `json:"checks"`
			}{healthy, findings}, describeFindings(findings))
			if err == nil && !healthy {
				return errors.New("fix the problems above, and run `mctl doctor` again")
			}
			return err
		}),
	}
}

// describeFindings does not wrap lines, so that a fix can be copied and pasted.
func describeFindings(findings []doctor.Finding) string {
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

// Package kinds lists the kinds of step. A new kind is a package beside this one, and a line here.
package kinds

import (
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
	"mctl/pkg/step/faults"
	"mctl/pkg/step/file"
	"mctl/pkg/step/local"
	"mctl/pkg/step/shell"
)

// All is for machinefile.Load. Messages name the kinds in this order.
var All = []machinefile.StepKind{
	ansible.Kind,
	shell.Kind,
	file.Kind,
	local.Kind,
	faults.Kind,
}

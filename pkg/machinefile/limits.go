package machinefile

import "mctl/pkg/model"

// The limits keep a mistake from exhausting the host. A machinefile is code that its owner trusts,
// so they are no defence against a hostile one.
const (
	maxFileSize       = model.MiB
	maxDepth          = 64
	maxNodes          = 100_000 // with aliases expanded
	maxMachines       = 1_000
	maxProvisionSteps = 1_000
	maxProblems       = 1_000
	maxDisks          = 8     // of a machine, beside its root disk
	maxPattern        = 1_000 // characters of a glob, range or regular expression

	// Each machine gets its own copy of what defaults and count share, and
	// aliases and variables repeat text, so those products are bounded too.
	maxMachineNodes = 1_000_000
	maxText         = 32 * model.MiB
)

const (
	tooDeep     = "nested deeper than the limit of 64 levels"
	tooMuchText = "expands to more than the limit of 32 MiB of text"
)

package machinefile

// The limits keep a mistake, or a hostile file, from exhausting the host.
const (
	maxFileSize       = MiB
	maxDepth          = 64
	maxNodes          = 100_000 // with aliases expanded
	maxMachines       = 1_000
	maxProvisionSteps = 1_000
	maxProblems       = 1_000
	maxDisks          = 8 // of a machine, beside its root disk

	// The parser builds all its nodes, up to two for each separator, before any
	// can be counted. A file within maxNodes needs far fewer separators than this.
	maxSeparators    = 200_000
	maxTagDirectives = 100

	// Each machine gets its own copy of what defaults and count share, and
	// aliases and variables repeat text, so those products are bounded too.
	maxMachineNodes = 1_000_000
	maxText         = 32 * MiB
)

const (
	tooDeep     = "nested deeper than the limit of 64 levels"
	tooMuchText = "expands to more than the limit of 32 MiB of text"
)

// Package system has what Linux and macOS do differently, each in a file of its own.
package system

// A Process is one that has not ended.
type Process struct {
	ID, Parent int
	// Started tells it from a later process with its id. It grows with time, in the system's own unit.
	Started uint64
}

package state

// SharedDir returns the folder for what the host remembers of a machine's shared folders. It goes with the machine.
func (d Dir) SharedDir(machine string) string { return d.machineFile(machine, "shared") }

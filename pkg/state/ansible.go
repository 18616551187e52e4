package state

// AnsibleDir returns the folder of what Ansible needs to reach a machine, and has learnt of it.
// It lies beside the machine's keys, and goes with them.
func (d Dir) AnsibleDir(name string) string { return d.machineFile(name, "ansible") }

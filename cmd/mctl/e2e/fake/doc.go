// Package fake tests mctl on the fake hypervisor, where a machine is cheap
// enough for hundreds of cycles, a kill at every step, and a thousand machines.
//
// The tests run in `hack/rig --no-daemon`. With MCTL_SOAK set they run in full,
// and otherwise a slice that MCTL_SEED chooses.
package fake

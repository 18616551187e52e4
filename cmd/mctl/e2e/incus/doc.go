// Package incus has the tests of the built binary on a real Incus cluster. They are behind the
// tag realincus, and run in hack/incus/rig.
package incus

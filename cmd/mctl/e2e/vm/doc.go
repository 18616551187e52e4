// Package vm has the tests of the built binary on real libvirt and real guests. They are behind the
// tag realvm, and run in hack/rig.
package vm

package vagrantfile

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// nameNICs gives a machine's NICs the names that the project expects. A box either counts its
// NICs from eth0, or names them after their PCI slots, and only the project's files tell which.
func (c *converter) nameNICs(m *machine, nics []*value) {
	virtualBoxSlots := []int{3, 8, 9, 10, 16, 17, 18, 19} // by adapter
	var counted, inVirtualBox, inLibvirt []string
	for i, options := range nics {
		adapter, _ := strconv.Atoi(options.get("adapter").String())
		counted, inLibvirt = append(counted, fmt.Sprint("eth", i+1)), append(inLibvirt, fmt.Sprint("ens", i+6))
		if adapter > 0 && adapter <= len(virtualBoxSlots) {
			inVirtualBox = append(inVirtualBox, fmt.Sprint("enp0s", virtualBoxSlots[adapter-1]))
		}
	}
	names := c.expectedNames(m, counted, inVirtualBox, inLibvirt)
	if names == nil {
		names = counted
	}
	for i, name := range names {
		if name != inLibvirt[i] { // which it has unasked
			nics[i].set("interface", newText(name, nics[i].at))
		}
	}
	if first := c.expectedNames(m, []string{"eth0"}, []string{"enp0s3"}); first != nil && !slices.Contains(names, first[0]) {
		m.spec.set("interface", newText(first[0], m.at))
	}
}

// expectedNames returns the list with names that the machine's own provisioners use, or else that the
// project does, or nil. Between the first two lists, the box decides: Ubuntu's own have the second.
func (c *converter) expectedNames(m *machine, lists ...[]string) []string {
	var own string
	for _, call := range m.calls {
		if call.Path == "vm.provision" {
			own += c.textOf(call.options())
		}
	}
	if strings.HasPrefix(m.box, "ubuntu/") {
		lists[0], lists[1] = lists[1], lists[0]
	}
	for _, mentions := range []func(string) bool{func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(own) }, c.mentions} {
		used := slices.DeleteFunc(slices.Clone(lists), func(names []string) bool {
			// Ansible's facts have names such as ansible_eth1.
			return len(names) == 0 || !mentions(`(\b|_)(`+strings.Join(names, "|")+`)\b`)
		})
		if len(used) > 1 {
			c.note(m.at, "the project calls a NIC both %s and %s, and it is now %[1]s; `interface` sets its name", used[0][0], used[1][0])
		}
		if len(used) > 0 {
			return used[0]
		}
	}
	return nil
}

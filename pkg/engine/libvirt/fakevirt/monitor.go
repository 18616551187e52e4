package fakevirt

import (
	"strings"

	"github.com/digitalocean/go-libvirt"
)

// monitor knows the commands for the user-mode network, and those that show where a guest's CPU is.
func (d *Daemon) monitor(a libvirt.QEMUDomainMonitorCommandArgs) (answer string, err error) {
	_, err = d.ifActive(a.Dom, func(dom *domain) {
		switch rule, forwards := strings.CutPrefix(a.Cmd, "hostfwd_add hostnet0 "); {
		case forwards:
			answer = d.addForward(dom, rule)
		case a.Cmd == "info usernet":
			answer = dom.guest.userNetTable()
		case a.Cmd == "netdev_del hostnet0" && dom.guest.userNet:
			dom.guest.removeUserNet()
		case a.Cmd == "netdev_del hostnet0":
			answer = "Error: Device 'hostnet0' not found"
		default:
			answer = dom.guest.describeCPU(a.Cmd)
		}
	})
	return answer, err
}

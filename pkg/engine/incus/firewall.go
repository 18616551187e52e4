package incus

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// Incus tells no other firewall of its bridges, and each network of a lab is a new bridge. The API
// cannot change a host's firewall, so mctl names the one rule that covers all its bridges.

// A firewall is a program whose default rules drop the guests' traffic.
type firewall struct {
	name, rule string
	isOn       func() bool // on this host
}

var firewalls = []firewall{
	{"firewalld", "firewall-cmd --permanent --zone=trusted --add-interface=mctl+ && firewall-cmd --reload", func() bool {
		_, err := os.Stat("/run/firewalld")
		return err == nil
	}},
	{"ufw", "ufw allow in on mctl+ && ufw route allow in on mctl+", func() bool {
		settings, _ := os.ReadFile("/etc/ufw/ufw.conf")
		return regexp.MustCompile(`(?m)^ENABLED="?yes`).Match(settings)
	}},
	{"Docker", "iptables -I DOCKER-USER -i mctl+ -j ACCEPT && iptables -I DOCKER-USER -o mctl+ -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", func() bool {
		_, err := os.Stat("/sys/class/net/docker0")
		return err == nil
	}},
}

func firewallAdvice(some []firewall) string {
	advice := "Allow mctl's bridges, as root on each host of Incus:"
	for _, f := range some {
		advice += fmt.Sprintf("\n    with %s: %s", f.name, f.rule)
	}
	return advice
}

// checkFirewall fails if Incus runs on this host beside such a program. Only root can see whether the rule is there.
func (e *Engine) checkFirewall() error {
	on := slices.DeleteFunc(slices.Clone(firewalls), func(f firewall) bool { return !e.isLocal() || !f.isOn() })
	if len(on) == 0 {
		return nil
	}
	return fmt.Errorf("this host's firewall leaves guests without an address or a way out, unless it has a rule for them. %s", firewallAdvice(on))
}

func (e *Engine) isLocal() bool { return strings.HasPrefix(e.api.Where, "/") }

// lacksAddress reports whether a guest that has booted is known to have got no address by DHCP.
func (l lab) lacksAddress(ctx context.Context, m model.Spec) bool {
	seen, err := get[api.InstanceState](ctx, l.e, l.path(m, "state"))
	for _, nic := range seen.NICs {
		if slices.ContainsFunc(nic.Addresses, func(a api.Address) bool { return a.Address == m.IP.String() }) {
			return false
		}
	}
	return err == nil && seen.Processes > 0
}

package guest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"mctl/pkg/model"
)

const probed = `Welcome to a talkative login shell

result {
result  "v1": {"errors": ["runcmd  failed"], "recoverable_errors": {"WARNING": ["old key"]}}
result }
busy nologin
stamp hosts 0011
link eth1 52:00:00:00:00:01
link eth2 52:00:00:00:00:02
link eth3 52:00:00:00:00:03
enslaved 52:00:00:00:00:03
link br0 52:00:00:00:00:99
3: eth1    inet 169.254.3.4/16 scope link eth1\       valid_lft forever
3: eth1    inet 10.1.0.5/24 brd 10.1.0.255 scope global eth1\       valid_lft forever
3: eth1    inet 10.1.0.6/24 scope global secondary eth1\       valid_lft forever
4: eth2    inet 169.254.3.5/16 scope link eth2\       valid_lft forever
6: br0    inet 10.3.0.5/24 scope global br0\       valid_lft forever
`

func TestFactsAreReadAmongOtherOutput(t *testing.T) {
	f := parseFacts(probed)
	equal(t, f.busy, "nologin")
	equal(t, f.stamps, map[string]string{"hosts": "0011"})
	equal(t, f.cloudInitErrors(), []string{"runcmd  failed"})
	equal(t, parseFacts("result {\n").cloudInitErrors(), nil)
}

func TestAnAddressCountsOnlyOnItsOwnNICOrABridgeOverIt(t *testing.T) {
	for _, c := range []struct{ mac, declared, want string }{
		{"01", "10.1.0.6/24", "10.1.0.6"},
		{"01", "", "10.1.0.5"},
		{"02", "10.1.0.5/24", "10.1.0.5 is not on the NIC with MAC 52:00:00:00:00:02"},
		{"02", "", "the NIC on lan has no address from DHCP"},
		{"03", "10.3.0.5/24", "10.3.0.5"},
		{"04", "10.3.0.5/24", "10.3.0.5 is not on the NIC with MAC 52:00:00:00:00:04"},
	} {
		declared, _ := netip.ParsePrefix(c.declared)
		address, err := parseFacts(probed).addressOf(model.NIC{Network: "lan", MAC: "52:00:00:00:00:" + c.mac, Address: declared})
		got := address.String()
		if err != nil {
			got = err.Error()
		}
		equal(t, got, c.want)
	}
}

func FuzzFacts(f *testing.F) {
	f.Add("busy cloud-init\nresult {\"v1\": {\"errors\": [\"x\"]}}\nstamp a b\nlink eth1 52:54:00:00:00:01\nenslaved 52:54:00:00:00:01\n3: eth1 inet 10.0.0.2/24\n")
	f.Fuzz(func(t *testing.T, output string) {
		found := parseFacts(output)
		if failed := found.cloudInitErrors(); len(failed) > 0 && !strings.Contains(output, "result") {
			t.Errorf("errors out of nowhere: %q", failed)
		}
		for name, addresses := range found.addresses {
			for _, address := range addresses {
				if !address.IsValid() || !strings.Contains(output, name) {
					t.Errorf("%q has the address %v", name, address)
				}
			}
		}
	})
}

func TestAnIPv6AddressCountsOnceItIsNoLongerTentative(t *testing.T) {
	nic := model.NIC{MAC: "52:00:00:00:00:01", Address6: netip.MustParsePrefix("fd00::5/64"), Configure: true}
	const line = "3: eth1    inet6 fd00::5/64 scope global %s\\       valid_lft forever\n"
	_, err := parseFacts(fmt.Sprintf(line, "tentative ") + probed).addressOf(nic)
	equal(t, strings.HasPrefix(fmt.Sprint(err), "fd00::5 is not on the NIC"), true)
	equal(t, must(parseFacts(fmt.Sprintf(line, "")+probed).addressOf(nic)).String(), "10.1.0.5")
}

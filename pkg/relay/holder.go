package relay

import (
	"fmt"
	"net/netip"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/model"

	"github.com/prometheus/procfs"
)

// tcpListen is the state of a listening socket in /proc/net/tcp.
const tcpListen = 10

// holder names who has port, as exactly as /proc lets this user see.
func holder(port model.Port) string {
	const unknown = "another program"
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return unknown
	}
	inode, uid, ok := findSocket(proc, port)
	if !ok {
		return unknown
	}
	if name, ok := findProcess(proc, inode); ok {
		return name
	}
	return processOf(uid)
}

func processOf(uid uint64) string {
	if owner, err := user.LookupId(strconv.FormatUint(uid, 10)); err == nil {
		return fmt.Sprintf("a process of the user %s (uid %d)", owner.Username, uid)
	}
	return fmt.Sprintf("a process of uid %d", uid)
}

func findSocket(proc procfs.FS, port model.Port) (inode, uid uint64, found bool) {
	// A table that cannot be read, such as that of a disabled IPv6, is empty.
	var sockets procfs.NetIPSocket
	if port.Protocol == model.UDP {
		v4, _ := proc.NetUDP()
		v6, _ := proc.NetUDP6()
		sockets = procfs.NetIPSocket(slices.Concat(v4, v6))
	} else {
		v4, _ := proc.NetTCP()  //nolint:staticcheck // deprecated as slow, and this runs once, for an error message
		v6, _ := proc.NetTCP6() //nolint:staticcheck // likewise
		sockets = procfs.NetIPSocket(slices.Concat(v4, v6))
	}
	for _, s := range sockets {
		addr, _ := netip.AddrFromSlice(s.LocalAddr)
		if s.Inode == 0 || s.LocalPort != uint64(port.Host.Port()) || !overlaps(addr.Unmap(), port.Host.Addr().Unmap()) {
			continue
		}
		// An outgoing connection can hold a port too, but a listener is likelier.
		if !found || s.St == tcpListen {
			inode, uid, found = s.Inode, s.UID, true
		}
		if s.St == tcpListen {
			break
		}
	}
	return inode, uid, found
}

// overlaps reports whether a socket bound to held is in the way of wanted.
func overlaps(held, wanted netip.Addr) bool {
	if held.Is4() != wanted.Is4() {
		return held == netip.IPv6Unspecified() // which usually takes IPv4 as well
	}
	return held == wanted.WithZone("") || held.IsUnspecified() || wanted.IsUnspecified()
}

func findProcess(proc procfs.FS, inode uint64) (string, bool) {
	// Processes end, or belong to others: what cannot be read is passed over.
	processes, _ := proc.AllProcs()
	socket := fmt.Sprintf("socket:[%d]", inode)
	for _, p := range processes {
		if open, _ := p.FileDescriptorTargets(); !slices.Contains(open, socket) {
			continue
		}
		args, _ := p.CmdLine()
		if len(args) > 1 && args[1] == Command {
			return fmt.Sprintf("the port forwarder of %s (pid %d)", forwarderLabel(p), p.PID), true
		}
		// A rootless machine's QEMU holds its own ports, and has the domain's name among its arguments.
		if name := regexp.MustCompile(`\bguest=mctl-(\S+)-[0-9a-f]{12}-([^,]+)`).FindStringSubmatch(strings.Join(args, " ")); name != nil {
			return fmt.Sprintf("machine %s of the lab %s (pid %d; `mctl global-status` has its folder)", name[2], name[1], p.PID), true
		}
		if name, err := p.Comm(); err == nil {
			return fmt.Sprintf("%s (pid %d)", name, p.PID), true
		}
	}
	return "", false
}

// labelVariable is set in a forwarder's environment, where another lab's mctl can read whose it is.
const labelVariable = "MCTL_FORWARDER_OF="

func forwarderLabel(p procfs.Proc) string {
	environ, _ := p.Environ()
	for _, entry := range environ {
		if label, found := strings.CutPrefix(entry, labelVariable); found && label != "" {
			return label
		}
	}
	return "an mctl machine"
}

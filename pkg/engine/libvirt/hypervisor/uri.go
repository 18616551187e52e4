package hypervisor

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"mctl/pkg/ssh"
)

// A Backend is a way of running libvirt.
type Backend string

// The backends.
const (
	System   Backend = "system"
	Rootless Backend = "rootless"
	Remote   Backend = "remote"
)

// The URIs of the local backends.
const (
	SystemURI  = "qemu:///system"
	SessionURI = "qemu:///session"
)

// An Address is a libvirt URI that mctl can use. Two that name one daemon in
// the same way are equal.
type Address struct {
	Backend Backend
	Jump    ssh.Jump
	Socket  string // overrides the daemon's usual sockets
}

// ParseURI reads a libvirt URI.
func ParseURI(uri string) (Address, error) {
	refuse := func(why string) (Address, error) {
		return Address{}, fmt.Errorf("cannot use the libvirt URI %q: %s", uri, why)
	}
	const forms = "write " + SystemURI + ", " + SessionURI + " or qemu+ssh://USER@HOST/system"
	u, err := url.Parse(uri)
	if err != nil {
		return refuse(forms)
	}
	if _, has := u.User.Password(); has {
		return Address{}, fmt.Errorf("cannot use the libvirt URI %q: it holds a password; log in with a key", u.Redacted())
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return refuse(err.Error())
	}
	a := Address{Socket: query.Get("socket")}
	local := (u.Scheme == "qemu" || u.Scheme == "qemu+unix") && u.Host == ""
	switch {
	case local && u.Path == "/system":
		a.Backend = System
	case local && u.Path == "/session":
		a.Backend = Rootless
	case u.Scheme == "qemu+ssh" && u.Hostname() != "" && u.Path == "/system":
		port, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
		if err != nil {
			return refuse("its port is not a number up to 65535")
		}
		a.Backend, a.Jump = Remote, ssh.Jump{User: u.User.Username(), Host: u.Hostname(), Port: int(port)}
		if strings.ContainsFunc(a.Jump.User+a.Jump.Host, func(r rune) bool { return r <= ' ' }) {
			return refuse("its user or host holds white space")
		}
		if _, err := netip.ParseAddr(a.Jump.Host); err != nil && strings.Contains(a.Jump.Host, ":") {
			return refuse("its host is neither a name nor an address; an IPv6 address goes in brackets")
		}
	default:
		return refuse(forms)
	}
	for name := range query {
		if name != "socket" {
			return refuse(fmt.Sprintf("its parameter %q is not supported; SSH settings belong in ~/.ssh/config", name))
		}
	}
	return a, nil
}

// String returns the address as a URI.
func (a Address) String() string {
	u := url.URL{Scheme: "qemu", Path: "/system"}
	switch a.Backend {
	case Rootless:
		u.Path = "/session"
	case Remote:
		u.Scheme, u.Host = "qemu+ssh", a.Jump.Host
		if strings.Contains(u.Host, ":") {
			u.Host = "[" + u.Host + "]"
		}
		if a.Jump.Port != 0 {
			u.Host += ":" + strconv.Itoa(a.Jump.Port)
		}
		if a.Jump.User != "" {
			u.User = url.User(a.Jump.User)
		}
	case System:
	}
	if a.Socket != "" {
		u.RawQuery = "socket=" + strings.ReplaceAll(url.QueryEscape(a.Socket), "%2F", "/")
	}
	return u.String()
}

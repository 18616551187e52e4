package fakevirt

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/guest/guesttest"

	"github.com/digitalocean/go-libvirt"
	"github.com/kdomanski/iso9660"
	"libvirt.org/go/libvirtxml"
)

// A guest is one run of a domain. The daemon's lock guards it.
type guest struct {
	def                 libvirtxml.Domain // what it was started with
	disks               []*volume
	root, seed, mailbox *volume
	copies              map[string]*blockCopy // by the disk's name
	macs                []string
	network             *network // the first NIC's
	ip                  netip.Addr
	// userNet says that the first NIC is on QEMU's user-mode network instead.
	userNet  bool
	forwards []net.Listener
	// Its sshd answers from listening on, and its cloud-init is busy until settled.
	listening, settled time.Time
	conns              map[net.Conn]bool
	frozen, broken     bool
	// parked says that it is off the network, and waits for a clone's script.
	parked bool
}

func newGuest(def libvirtxml.Domain, disks []*volume) *guest {
	g := &guest{
		def: def, disks: disks, root: disks[0], copies: map[string]*blockCopy{}, conns: map[net.Conn]bool{},
		macs: macsOf(def), userNet: slices.Contains(qemuOptions(def), "user"),
	}
	for i, disk := range def.Devices.Disks {
		if disk.Serial == engine.MailboxSerial {
			g.mailbox = disks[i]
		} else {
			g.seed = disks[i]
		}
	}
	return g
}

// answers reports whether the domain's guest has booted, and nothing holds it up.
func (dom *domain) answers() bool {
	g := dom.guest
	return dom.state == libvirt.DomainRunning && !g.frozen && !g.broken && !g.parked && g.root.files.HasHostKey() && !time.Now().Before(g.listening)
}

func (g *guest) hangUp() {
	for conn := range g.conns {
		_ = conn.Close()
	}
}

// boot is a cold start. A guest whose image or seed is broken never answers.
func (d *Daemon) boot(g *guest) {
	g.listening = time.Now().Add(d.upTo(d.options.Boot))
	if g.root.files.HasCloudInit() {
		g.settled = g.listening.Add(d.upTo(d.options.Boot))
		g.broken = g.cloudInit() != nil
	}
}

func (g *guest) cloudInit() error {
	iso, err := iso9660.OpenImage(bytes.NewReader(g.seed.data))
	if err != nil {
		return err
	}
	root, err := iso.RootDir()
	if err != nil {
		return err
	}
	entries, err := root.GetChildren()
	files := map[string][]byte{}
	for _, entry := range entries {
		text, unreadable := io.ReadAll(entry.Reader())
		files[entry.Name()], err = text, errors.Join(err, unreadable)
	}
	return errors.Join(err, g.root.files.CloudInit(files))
}

// serveGuest answers for the guest at the address that was dialled, if one answers there.
func (d *Daemon) serveGuest(conn net.Conn) {
	d.serveSSH(conn, func() *domain { return d.leases[netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()] })
}

// serveSSH answers for the domain that find returns under the daemon's lock.
func (d *Daemon) serveSSH(conn net.Conn, find func() *domain) {
	d.mu.Lock()
	dom := find()
	if dom == nil || !dom.answers() {
		d.mu.Unlock()
		return
	}
	g, name := dom.guest, dom.def.Name
	g.conns[conn] = true
	server := guesttest.Server{Files: g.root.files, Roots: d.roots, MACs: g.macs, Settled: g.settled, Pause: d.dawdle, Do: func(change string, work func()) error {
		if change != "" {
			change += " " + name
		}
		return d.step(change, func() error {
			work()
			g.writeMailbox()
			return nil
		})
	}}
	config := server.Config()
	d.mu.Unlock()

	server.Serve(conn, config)
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(g.conns, conn)
}

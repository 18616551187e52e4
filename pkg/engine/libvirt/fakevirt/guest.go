package fakevirt

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"mctl/pkg/guest/guesttest"

	"github.com/digitalocean/go-libvirt"
	"github.com/kdomanski/iso9660"
)

// A guest is one run of a domain. The daemon's lock guards it.
type guest struct {
	root, seed *volume
	macs       []string
	network    *network // the first NIC's
	ip         netip.Addr
	// Its sshd answers from listening on, and its cloud-init is busy until settled.
	listening, settled time.Time
	conns              map[net.Conn]bool
	frozen             bool
}

func newGuest(disks []*volume) *guest {
	return &guest{root: disks[0], seed: disks[len(disks)-1], conns: map[net.Conn]bool{}}
}

// answers reports whether the domain's guest has booted, and is neither paused nor frozen.
func (dom *domain) answers() bool {
	return dom.state == libvirt.DomainRunning && !dom.guest.frozen && dom.guest.root.files.HasHostKey() && !time.Now().Before(dom.guest.listening)
}

func (g *guest) hangUp() {
	for conn := range g.conns {
		_ = conn.Close()
	}
}

// boot is a cold start. A guest whose image or seed is broken never answers.
func (d *Daemon) boot(g *guest) {
	g.listening = time.Now().Add(d.upTo(d.options.Boot))
	if base := d.volumeAt(g.root.backing); g.root.files == nil && base != nil {
		g.root.files = guesttest.FilesOn(base.data)
	}
	if g.root.files.HasCloudInit() {
		g.settled = g.listening.Add(d.upTo(d.options.Boot))
		if g.cloudInit() != nil {
			g.listening = g.listening.Add(24 * time.Hour)
		}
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
	d.mu.Lock()
	dom := d.leases[netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()]
	if dom == nil || !dom.answers() {
		d.mu.Unlock()
		return
	}
	g, name := dom.guest, dom.def.Name
	g.conns[conn] = true
	server := guesttest.Server{Files: g.root.files, MACs: g.macs, Settled: g.settled, Pause: d.dawdle, Do: func(change string, work func()) error {
		if change != "" {
			change += " " + name
		}
		return d.step(change, func() error { work(); return nil })
	}}
	config := server.Config()
	d.mu.Unlock()

	server.Serve(conn, config)
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(g.conns, conn)
}

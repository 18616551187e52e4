package network

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const switchName = "switch"

type switchConfig struct {
	Segments []string
	Faults   string // the path of their file
}

// SwitchSocket returns the socket to which the guests of a segment send their
// frames. Every other socket in the segment's folder is a guest's port:
//
//	-netdev dgram,id=ID,local.type=unix,local.path=SEGMENT/PORT,remote.type=unix,remote.path=SEGMENT/switch
func SwitchSocket(segment string) string { return filepath.Join(segment, switchName) }

// PortName returns the name of a guest's port on a segment where it has so many others before it.
func PortName(guest string, others int) string {
	if others == 0 {
		return guest
	}
	return guest + "+" + strconv.Itoa(others)
}

// guestOf is the reverse of PortName.
func guestOf(port string) string {
	guest, _, _ := strings.Cut(port, "+")
	return guest
}

// EnsureSwitch returns once the helper called name, in the private folder dir,
// switches Ethernet frames within each of segments. A segment is a folder, and
// is made if it is missing. A helper with other segments is replaced, which
// guests notice only as a few lost frames; with no segments it is stopped.
func EnsureSwitch(ctx context.Context, dir, name string, segments []string) error {
	if len(segments) == 0 {
		return Stop(ctx, dir, name)
	}
	var folders []string
	for _, segment := range segments {
		folder, err := filepath.Abs(segment)
		if err != nil {
			return err
		}
		if err := checkSocketPath(SwitchSocket(folder)); err != nil {
			return err
		}
		if err := makePrivateDir(folder); err != nil {
			return err
		}
		folders = append(folders, folder)
	}
	slices.Sort(folders)
	return ensure(ctx, dir, name, config{Switch: &switchConfig{Segments: slices.Compact(folders), Faults: filepath.Join(filepath.Dir(folders[0]), faultsFile)}})
}

// openSwitch opens the segments, which share a process and their faults.
func openSwitch(c switchConfig) (service, error) {
	faults := &switchFaults{path: c.Faults}
	faults.load()
	sw := service{reload: faults.load}
	for _, dir := range c.Segments {
		s, err := openSegment(dir, faults)
		if err != nil {
			return service{}, err
		}
		sw.loops = append(sw.loops, s.serve)
		sw.files = append(sw.files, s.file)
	}
	return sw, nil
}

const (
	// Shorter datagrams are dropped. An empty one would make QEMU stop reading.
	ethernetHeader = 14
	maxFrame       = 68 << 10 // QEMU's own buffer
	maxMACs        = 8192
)

type mac [6]byte

func (m mac) isGroup() bool { return m[0]&1 != 0 }

// A segment is one Ethernet network. Its maps belong to the goroutine that serves it.
type segment struct {
	dir      string
	conn     *net.UnixConn
	file     socketFile
	ports    map[string]*switchPort // by file name
	macTable map[mac]string         // the port on which each address was last seen
	faults   *switchFaults
	lines    map[string]*delayLine // by the sender's port
	writers  sync.WaitGroup
}

func openSegment(dir string, faults *switchFaults) (*segment, error) {
	path := SwitchSocket(dir)
	if err := remove(path); err != nil {
		return nil, err
	}
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, fmt.Errorf("opening a private network: %w", err)
	}
	file, err := newSocketFile(path)
	return &segment{
		dir: dir, conn: conn, file: file, faults: faults,
		ports: map[string]*switchPort{}, macTable: map[mac]string{}, lines: map[string]*delayLine{},
	}, err
}

func (s *segment) serve(ctx context.Context) {
	defer s.writers.Wait()
	defer s.file.release()
	defer context.AfterFunc(ctx, func() { s.conn.Close() })()
	buf := make([]byte, maxFrame)
	for ctx.Err() == nil {
		n, sender, err := s.conn.ReadFromUnix(buf)
		if err != nil {
			sleep(ctx, retryPause)
		} else if sender != nil && n >= ethernetHeader {
			s.forward(ctx, filepath.Base(sender.Name), buf[:n])
		}
	}
}

func (s *segment) forward(ctx context.Context, from string, frame []byte) {
	destination, source := mac(frame[0:6]), mac(frame[6:12])
	s.learn(source, from)
	if to, known := s.macTable[destination]; known {
		if to == from {
			return
		}
		if s.ports[to] == nil {
			s.scan(ctx)
		}
		if port := s.ports[to]; port != nil && !port.dead.Load() {
			s.send(ctx, from, to, frame)
			return
		}
		delete(s.macTable, destination)
	}
	// Scanning before each flood costs about as much as the flood itself. It ensures that a guest receives
	// the first broadcast after it binds its port.
	s.scan(ctx)
	for name := range s.ports {
		if name != from {
			s.send(ctx, from, name, frame)
		}
	}
}

func (s *segment) learn(address mac, from string) {
	if address.isGroup() {
		return
	}
	if _, known := s.macTable[address]; !known && len(s.macTable) >= maxMACs {
		clear(s.macTable) // addresses in use are learned again from their next frame
	}
	s.macTable[address] = from
	if port := s.ports[from]; port != nil {
		port.dead.Store(false)
	}
}

// scan makes the ports match the sockets in the folder.
func (s *segment) scan(ctx context.Context) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return
	}
	sockets := make(map[string]fs.FileInfo, len(entries))
	for _, entry := range entries {
		if entry.Type() != fs.ModeSocket || entry.Name() == switchName {
			continue
		}
		if info, err := entry.Info(); err == nil {
			sockets[entry.Name()] = info
		}
	}
	for name, port := range s.ports {
		if now, ok := sockets[name]; !ok || !os.SameFile(now, port.file) {
			port.cancel()
			delete(s.ports, name)
		}
	}
	for name := range sockets {
		if s.ports[name] == nil {
			s.addPort(ctx, name)
		}
	}
}

func (s *segment) addPort(ctx context.Context, name string) {
	path := filepath.Join(s.dir, name)
	// While the file is held open, a later socket cannot get its inode number and be mistaken for it.
	pin, err := os.OpenFile(path, openOnlyPath, 0)
	if err != nil {
		return
	}
	info, err := pin.Stat()
	if err != nil {
		pin.Close()
		return
	}
	portCtx, cancel := context.WithCancel(ctx)
	port := &switchPort{link: guestLink{path: path}, file: info, cancel: cancel, queue: make(chan []byte, queueFrames)}
	s.ports[name] = port
	s.writers.Go(func() {
		defer pin.Close()
		port.deliver(portCtx)
	})
}

//go:build realvm

package vm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"
)

// The numbers of procedures in libvirt's protocol.
const (
	procNetworkCreate     = 39
	procDomainResume      = 28
	procDomainSave        = 182
	procDomainStart       = 196
	procDomainDefine      = 350
	procSnapshotCreateXML = 185
	procNetworkDescribe   = 43
	procVolumeCreate      = 93
	procVolumeDelete      = 94
	procVolumeUpload      = 208
	procDomainPowerOff    = 234
	procDomainMetadata    = 265
)

// The numbers of libvirt's errors.
const (
	errInternal  = 1
	errNoNetwork = 43
)

// A fault answers calls of one procedure with an error, after letting some through.
type fault struct {
	procedure, code uint32
	message         string
	after, times    int
	// about narrows the fault to calls that name something.
	about string
	// With one of these the call reaches the daemon instead: once first has run,
	// or just before cut does. A call that is cut never gets its answer.
	first, cut func()
}

// A faultyProxy stands before the real system daemon.
type faultyProxy struct {
	uri    string
	mu     sync.Mutex
	faults []fault
	// gate holds new connections during a cut, as systemd's socket would.
	gate sync.Mutex
}

func newFaultyProxy(t *testing.T, faults ...fault) *faultyProxy {
	t.Helper()
	socket := filepath.Join(scratch, fmt.Sprintf("proxy%d", freePort()))
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	p := &faultyProxy{uri: "qemu:///system?socket=" + socket, faults: faults}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p
}

func (p *faultyProxy) set(faults ...fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = faults
}

// unused returns how many errors are still to be injected.
func (p *faultyProxy) unused() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.faults {
		n += f.times
	}
	return n
}

func (p *faultyProxy) take(procedure uint32, body []byte) (fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.faults {
		switch f := &p.faults[i]; {
		case f.procedure != procedure || f.times == 0 || !bytes.Contains(body, []byte(f.about)):
		case f.after > 0:
			f.after--
		default:
			f.times--
			return *f, true
		}
	}
	return fault{}, false
}

// serve relies on mctl making one call at a time on a connection.
func (p *faultyProxy) serve(client net.Conn) {
	defer client.Close()
	p.gate.Lock()
	daemon, err := net.Dial("unix", "/run/libvirt/libvirt-sock")
	p.gate.Unlock()
	if err != nil {
		return
	}
	defer daemon.Close()
	go func() {
		_, _ = io.Copy(client, daemon)
		client.Close()
	}()
	for {
		var header struct{ Length, Program, Version, Procedure, Type, Serial, Status uint32 }
		if binary.Read(client, binary.BigEndian, &header) != nil {
			return
		}
		size := uint32(binary.Size(header))
		body := make([]byte, header.Length-size)
		if _, err := io.ReadFull(client, body); err != nil {
			return
		}
		to := daemon
		switch f, inject := p.take(header.Procedure, body); {
		case f.first != nil:
			f.first()
		case f.cut != nil:
			p.gate.Lock()
			defer p.gate.Unlock()
			defer f.cut()
			client.Close() // which ends this loop after the write
		case inject:
			const reply, failed, present, errorLevel = 1, 1, 1, 2
			body, _ = binary.Append(nil, binary.BigEndian, []uint32{f.code, 0, present, uint32(len(f.message))})
			body = append(append(body, f.message...), make([]byte, -len(f.message)&3)...)
			body = binary.BigEndian.AppendUint32(body, errorLevel)
			to, header.Type, header.Status, header.Length = client, reply, failed, size+uint32(len(body))
		}
		packet, _ := binary.Append(nil, binary.BigEndian, header)
		if _, err := to.Write(append(packet, body...)); err != nil {
			return
		}
	}
}

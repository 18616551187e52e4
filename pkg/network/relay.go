// Package network runs the small helpers that must outlive the command that
// starts them: a forwarder for a machine's ports, a relay from a lab's guests to
// the host's ports and proxy, and an Ethernet switch with a gateway for a
// rootless lab's networks.
//
// A helper is this program, run again with Command as its first argument. It is
// known by a name in a private runtime folder, where it keeps
//
//	NAME.sock  its control socket
//	NAME.log   the last thing that went wrong
//
// Whoever listens on that socket is the helper. No process id is stored, so
// none can be stale. A helper whose socket is removed exits.
package network

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
)

// Command is the first argument that makes the program a helper: its main must
// then call Main. The helper's name follows, only to be seen in process lists.
const Command = "_relay"

// revision rises when running helpers should be replaced after an upgrade.
const revision = 1

// A config is all that a helper does. Exactly one of its services is set.
type config struct {
	Revision  int
	Home      home
	Forwarder *forwarderConfig `json:",omitempty"`
	Switch    *switchConfig    `json:",omitempty"`
	Host      *hostConfig      `json:",omitempty"`
	// label names the helper's owner. It is not in the digest, so a new label replaces no helper.
	label string
}

func (c config) encode() []byte {
	data, _ := json.Marshal(c) // it holds only strings, numbers and addresses
	return data
}

func (c config) digest() string { return fmt.Sprintf("%x", sha256.Sum256(c.encode())) }

// Running reports whether the helper called name is there.
func Running(dir, name string) bool {
	h, err := newHome(dir, name)
	if err != nil {
		return false
	}
	conn, err := net.Dial("unix", h.socket())
	if err != nil {
		return false
	}
	conn.Close()
	return true
}

// Stop ends the helper called name, if there is one. When it returns, the
// process is gone, its ports are free and its files are removed.
func Stop(ctx context.Context, dir, name string) error {
	h, err := newHome(dir, name)
	if err != nil {
		return err
	}
	if _, err := os.Stat(h.Dir); os.IsNotExist(err) {
		return nil
	}
	return h.replace(ctx, nil)
}

// ensure starts a helper for c, unless one with the same config is running. It replaces any other.
func ensure(ctx context.Context, dir, name string, c config) error {
	h, err := newHome(dir, name)
	if err != nil {
		return err
	}
	c.Revision, c.Home = revision, h
	if err := checkSocketPath(h.socket()); err != nil {
		return err
	}
	if err := makePrivateDir(h.Dir); err != nil {
		return err
	}
	return h.replace(ctx, &c)
}

// replace stops the helper in h, unless it serves next, and starts one that does. A nil next starts none.
func (h home) replace(ctx context.Context, next *config) error {
	unlock, err := h.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	old, err := connect(ctx, h)
	if err != nil {
		return err
	}
	if old != nil {
		defer old.close()
		if next != nil && old.digest == next.digest() {
			return nil
		}
		if err := old.stop(ctx); err != nil {
			return fmt.Errorf("stopping the helper %s: %w", h.Name, err)
		}
	}
	if err := h.clear(); err != nil || next == nil {
		return err
	}
	return start(ctx, *next)
}

package ansible

import (
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file talks to the SSH ControlMasters that Ansible has started.

// Numbers from OpenSSH's PROTOCOL.mux.
const (
	muxHello     = 0x00000001
	muxTerminate = 0x10000005
	muxVersion   = 4
)

// masterWait bounds the wait for a master that does not answer.
const masterWait = 2 * time.Second

// closeMasters ends the SSH ControlMasters that listen in dir. They have left
// Ansible's process tree, and would linger for as long as ControlPersist says.
func closeMasters(dir string) {
	entries, _ := os.ReadDir(dir)
	var wg sync.WaitGroup
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			wg.Go(func() { closeMaster(filepath.Join(dir, entry.Name())) })
		}
	}
	wg.Wait()
}

// closeMaster does what `ssh -O exit` does, without a process for each machine,
// and then waits for the master to hang up.
func closeMaster(socket string) {
	conn, err := net.DialTimeout("unix", socket, masterWait)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(masterWait))

	const length, requestID = 8, 1
	messages := []uint32{length, muxHello, muxVersion, length, muxTerminate, requestID}
	if binary.Write(conn, binary.BigEndian, messages) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// sessionWait bounds the wait for a session through a master.
const sessionWait = 10 * time.Second

// mastersAnswer reports whether the runs in tempDir have masters for the machine with that
// folder, and all of them still lead to it.
func mastersAnswer(ctx context.Context, tempDir, machineDir string) bool {
	life, err := os.ReadFile(filepath.Join(machineDir, lifeFile))
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, sessionWait)
	defer cancel()
	sockets, _ := fs.Glob(os.DirFS(tempDir), workspacePrefix+"*/s/"+strings.TrimSpace(string(life))+"*")
	return len(sockets) > 0 && !slices.ContainsFunc(sockets, func(socket string) bool {
		// The proxy command keeps ssh from connecting anywhere if the master is gone.
		session := exec.CommandContext(ctx, "ssh", "-F", os.DevNull, "-S", socket, "-o", "ProxyCommand=false", "machine", "true")
		session.Dir = tempDir
		return session.Run() != nil
	})
}

package network

import (
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const descriptorsDir = "/dev/fd"

// macOS has no pidfd, so a helper is known by its control socket alone.
func openPidfd(*net.UnixConn) int         { return -1 }
func killPidfd(int) error                 { return errors.ErrUnsupported }
func exitsWithin(int, time.Duration) bool { return false }

// Only guests on the same host have a switch and UDP ports, so these are never used here.
const openOnlyPath = unix.O_EVTONLY

func packetInfoFrom4([4]byte) []byte  { return nil }
func packetInfoFrom6([16]byte) []byte { return nil }

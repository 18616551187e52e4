package network

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const descriptorsDir = "/proc/self/fd"

// openOnlyPath opens any file, also a socket, without reading it.
const openOnlyPath = unix.O_PATH

// openPidfd returns a pidfd for the process at the other end, or -1.
func openPidfd(conn *net.UnixConn) int {
	pidfd := -1
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			if err != nil {
				return
			}
			if opened, err := unix.PidfdOpen(int(cred.Pid), 0); err == nil {
				pidfd = opened
			}
		})
	}
	return pidfd
}

func killPidfd(pidfd int) error { return unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) }

func exitsWithin(pidfd int, limit time.Duration) bool {
	if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(limit.Milliseconds())); n <= 0 {
		return false
	}
	// If this process started the helper, it must also reap it.
	_ = unix.Waitid(unix.P_PIDFD, pidfd, nil, unix.WEXITED|unix.WNOHANG, nil)
	return true
}

// packetInfoFrom4 and packetInfoFrom6 return a control message that sends a datagram from an address.
func packetInfoFrom4(address [4]byte) []byte {
	return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: address})
}
func packetInfoFrom6(address [16]byte) []byte {
	return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: address})
}

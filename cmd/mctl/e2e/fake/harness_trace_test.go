//go:build rig

package fake

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"mctl/pkg/engine/libvirt/fakevirt"
)

// trace runs a command under ptrace, and shows each change that it makes to a
// file below root to watch, while the thread that makes it stands still. Its
// children are not traced. The caller's goroutine must be locked to its thread.
func trace(command *exec.Cmd, root string, started func(pid int), watch func(fakevirt.Step)) (unix.WaitStatus, error) {
	command.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	if err := command.Start(); err != nil {
		return 0, err
	}
	pid := command.Process.Pid
	defer func() { _ = command.Process.Release() }()
	started(pid)
	underWay := map[int]string{} // by thread
	for first := true; ; first = false {
		var status unix.WaitStatus
		// By its group, so as to take no child from another test.
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if err != nil {
			return 0, err
		}
		if !status.Stopped() {
			if thread == pid {
				return status, nil
			}
			continue
		}
		var deliver syscall.Signal
		switch signal := status.StopSignal(); {
		case first:
			if err := unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL); err != nil {
				return 0, err
			}
		case signal == unix.SIGTRAP|0x80:
			call := syscallOf(thread)
			if call.Op == unix.PTRACE_SYSCALL_INFO_ENTRY {
				verb, path := call.change(thread)
				if inside, below := strings.CutPrefix(path, root+"/"); below {
					underWay[thread] = verb + " " + inside
					watch(fakevirt.Step{Name: underWay[thread]})
				}
			} else if name := underWay[thread]; name != "" && call.Op == unix.PTRACE_SYSCALL_INFO_EXIT {
				delete(underWay, thread)
				watch(fakevirt.Step{Name: name, Done: true, Failed: int64(call.Number) < 0})
			}
		case signal != unix.SIGTRAP && signal != unix.SIGSTOP: // those tell of a new thread
			deliver = signal
		}
		if err := unix.PtraceSyscall(thread, int(deliver)); err != nil && !errors.Is(err, unix.ESRCH) {
			return 0, err
		}
	}
}

// A syscallInfo is the kernel's ptrace_syscall_info.
type syscallInfo struct {
	Op     uint8
	_      [23]byte
	Number uint64 // at the exit, the result
	Args   [6]uint64
}

// syscallOf returns zero for a thread that was killed meanwhile.
func syscallOf(thread int) (info syscallInfo) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return info
}

// change says what a system call does to which file, if it makes, empties, names
// or removes one. Writes lie between those.
func (c syscallInfo) change(thread int) (verb, path string) {
	at := func(dir, name int) string { return pathAt(thread, int32(c.Args[dir]), c.Args[name]) }
	switch c.Number {
	case unix.SYS_OPENAT:
		if c.Args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0 {
			return "create", at(0, 1)
		}
	case unix.SYS_TRUNCATE:
		return "truncate", pathAt(thread, unix.AT_FDCWD, c.Args[0])
	case unix.SYS_MKDIRAT:
		return "mkdir", at(0, 1)
	case unix.SYS_UNLINKAT:
		// A socket's listener may or may not have removed it first.
		if info, err := os.Lstat(at(0, 1)); err == nil && info.Mode().Type() != fs.ModeSocket {
			return "remove", at(0, 1)
		}
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return "rename to", at(2, 3)
	case unix.SYS_LINKAT:
		return "link", at(2, 3)
	case unix.SYS_SYMLINKAT:
		return "link", at(1, 2)
	}
	return "", ""
}

func pathAt(thread int, dir int32, address uint64) string {
	buffer := make([]byte, 512)
	n, _ := unix.PtracePeekData(thread, uintptr(address), buffer) // it stops where memory ends
	name, _, _ := bytes.Cut(buffer[:n], []byte{0})
	if filepath.IsAbs(string(name)) {
		return string(name)
	}
	link := fmt.Sprintf("/proc/%d/fd/%d", thread, dir)
	if dir == unix.AT_FDCWD {
		link = fmt.Sprintf("/proc/%d/cwd", thread)
	}
	base, _ := os.Readlink(link)
	return filepath.Join(base, string(name))
}

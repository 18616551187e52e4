package hypervisor

import "syscall"

// asNobody is never used here: no daemon is started on macOS.
func asNobody() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

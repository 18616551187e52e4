package ansible

import (
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"syscall"
)

// ownLocalTemp gives the run a folder of its own inside Ansible's local_tmp, where filled-in templates and
// modules' arguments lie while a task runs. An Ansible that is killed leaves them, and mctl may be killed with
// it. So a process in another session removes the folder, once remove is called or mctl has ended.
func (r Run) ownLocalTemp(env variables) (remove func(), err error) {
	user := r.userConfig()
	parent := user.resolve(user.searchPath(user.home()+"/tmp", "ANSIBLE_LOCAL_TEMP", "defaults.local_tmp"), r.Dir)
	folder := filepath.Join(parent, "mctl-"+rand.Text()[:10])
	env["ANSIBLE_LOCAL_TEMP"] = folder

	cleaner := exec.Command("/bin/sh", "-c", `read -r _; rm -rf -- "$0"`, folder)
	cleaner.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	alive, err := cleaner.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() {
		alive.Close()
		_ = cleaner.Wait()
	}, cleaner.Start()
}

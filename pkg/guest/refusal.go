package guest

import (
	"errors"
	"time"

	"mctl/pkg/ssh"
)

// An sshd may answer before the guest is fit to let mctl in: its keys may be yet to come, or the
// user's home yet to be mounted. One that keeps refusing has been told to.
const (
	leastRefusals = 3
	// A slow guest gets longer: twice the time that it took to start its sshd.
	leastRefusalTime = 30 * time.Second
)

// refusals counts the logins that a guest has refused since the last that worked.
type refusals struct {
	began time.Time // of the wait
	// settled says that the guest was ready before, and has not been started since.
	settled bool
	count   int
	first   time.Time
}

// final notes a failed login, and reports whether waiting is of no more use.
func (r *refusals) final(err error, now time.Time) bool {
	if errors.Is(err, ssh.ErrBooting) || (!errors.Is(err, ssh.ErrDenied) && !errors.Is(err, ssh.ErrHostKey)) {
		return false
	}
	if r.count++; r.count == 1 {
		r.first = now
	}
	return r.count >= leastRefusals && (r.settled || now.Sub(r.first) >= max(leastRefusalTime, 2*r.first.Sub(r.began)))
}

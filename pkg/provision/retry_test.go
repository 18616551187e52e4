package provision

import (
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
)

func TestARetryIsOnlyForTheMachinesThatFailed(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b")
	b.inline("flaky", `echo try; [ $MCTL_MACHINE = a ] || ! mkdir "$1/tried" 2>/dev/null`).Retries = 5
	b.check(b.provision(t.Context()))
	b.equal(b.said(event.Output, "a")+"|"+b.said(event.Output, "b"), "try\n|try\ntry\n")
	b.equal(b.had(), "a=flaky b=flaky")
}

func TestEachTryHasItsOwnTimeout(t *testing.T) {
	t.Parallel()
	// On a busy host the time may be up before a login is through.
	for timeout := 2 * time.Second; timeout < time.Minute; timeout *= 2 {
		b := newBench(t, "a", "b")
		step := b.inline("slow", `echo try; [ $MCTL_MACHINE = a ] || sleep 600`)
		step.Timeout, step.Retries = timeout, 1
		b.fails("it did not end within its timeout of " + timeout.String() + "; it has not passed on ")
		if b.said(event.Output, "b") == "try\ntry\n" && b.had() == "a=slow b=" {
			return
		}
	}
	t.Error("a never passed beside two tries on b")
}

func TestATimeoutEndsAPlayAndALocalCommand(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.playbook("slow", `[{hosts: all, tasks: [pause: {minutes: 10}]}]`).Timeout = time.Second
	b.fails("it did not end within its timeout of 1s")
	b.Lab.Steps[0].Ansible, b.Lab.Steps[0].Local = nil, &machinefile.Local{Command: "sleep 600"}
	b.fails("it did not end within its timeout of 1s")
	b.equal(b.had(), "a=")
}

func TestARetryDoesNotHideAChange(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a")
	b.playbook("site", `[{hosts: all, tasks: [{name: touch, debug: {msg: x}, changed_when: true}]}]`).Retries = 1
	b.NoChange = true
	b.fails(`"touch" on a`)
	b.equal(b.said(event.Warning, ""), "")
}

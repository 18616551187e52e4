package step_test

import (
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/step/steptest"
)

func TestARetryIsOnlyForTheMachinesThatFailed(t *testing.T) {
	b := steptest.New(t, "a", "b")
	inline(b, "flaky", `echo try; [ $MCTL_MACHINE = a ] || ! mkdir "$1/tried" 2>/dev/null`).Retries = 5
	b.Passes()
	b.Equal(b.Said(event.Output, "a")+"|"+b.Said(event.Output, "b"), "try\n|try\ntry\n")
	b.Equal(b.Had(), "a=flaky b=flaky")
}

func TestEachTryHasItsOwnTimeout(t *testing.T) {
	b := steptest.New(t, "a", "b")
	step := inline(b, "slow", `echo try; [ $MCTL_MACHINE = a ] || sleep 600`)
	// On a busy host the time may be up before a login is through.
	for step.Timeout, step.Retries = 2*time.Second, 1; step.Timeout < time.Minute; step.Timeout *= 2 {
		before := b.Said(event.Output, "b")
		b.Fails("it did not end within its timeout of " + step.Timeout.String() + "; it has not passed on ")
		if b.Said(event.Output, "b") == before+"try\ntry\n" && b.Had() == "a=slow b=" {
			return
		}
	}
	t.Error("a never passed beside two tries on b")
}

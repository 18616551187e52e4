package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"mctl/pkg/lab"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/hook"
	"mctl/pkg/usage"
)

func TestErrorsGiveTheDocumentedExitCodes(t *testing.T) {
	cause := errors.New("cause")
	failure := &step.Error{Err: cause}
	for _, c := range []struct {
		err  error
		want int
	}{
		{nil, 0},
		{cause, 1},
		{usage.Error{Err: cause}, 2},
		{lab.NotReadyError{Err: errors.Join(cause, failure)}, 3},
		{failure, 4},
		{errors.Join(cause, &hook.Error{Err: cause}), 4},
		{fmt.Errorf("wrapped: %w", &state.LockedError{}), 5},
		{remoteStatus(42), 42},
	} {
		if got := report(t.Context(), io.Discard, c.err); got != c.want {
			t.Errorf("%v gave %d, want %d", c.err, got, c.want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got := report(ctx, io.Discard, failure); got != 130 {
		t.Errorf("an interrupt gave %d", got)
	}
}

func TestParallelTakesTheNextWordOnlyIfItIsANumber(t *testing.T) {
	for line, want := range map[string]string{
		"up --parallel 4 web":     "up --parallel=4 web",
		"up --parallel web":       "up --parallel web",
		"up --parallel":           "up --parallel",
		"exec -- xz --parallel 4": "exec -- xz --parallel 4",
	} {
		if got := strings.Join(joinParallel(strings.Fields(line)), " "); got != want {
			t.Errorf("%s became %s", line, got)
		}
	}
}

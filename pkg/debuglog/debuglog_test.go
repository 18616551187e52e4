package debuglog

import (
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestALineNamesItsMachineAndHowItsWorkEnded(t *testing.T) {
	var log strings.Builder
	ctx := To(t.Context(), &log)
	Result(About(ctx, "web"), "login", time.Now(), errors.New("refused"), slog.Int("port", 22))
	Print(ctx, "done")
	Print(About(t.Context(), "db"), "without a log")
	want := regexp.MustCompile(`^time=\S+ level=DEBUG msg=login machine=web port=22 took=\S+ error=refused\ntime=\S+ level=DEBUG msg=done\n$`)
	if !want.MatchString(log.String()) {
		t.Errorf("got %s", &log)
	}
}

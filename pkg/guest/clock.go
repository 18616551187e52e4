package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"mctl/pkg/ssh"
	"mctl/pkg/usage"
)

// A time that mctl sends is stale once the guest has started `date`, by a span that differs from
// guest to guest. So the guest tells its time, mctl works out the lag, and the guest adds that.
const (
	// A clock that is off by less is right.
	clockTolerance = 10 * time.Millisecond
	// On a busy host the readings never settle, and these bound the tries.
	mostReadings, mostCorrections = 5, 3
)

// SetClock puts a running guest's clock so far ahead of the host's.
func (l Lab) SetClock(ctx context.Context, name string, offset time.Duration) error {
	g, err := l.Guest(name)
	if err != nil {
		return err
	}
	g.ClockOffset = offset
	return l.During(ctx, name, func(ctx context.Context) error {
		client, err := g.Login(ctx)
		if err != nil {
			return err
		}
		defer client.Close()
		if _, err = g.setClock(ctx, client); rootRefused(err) {
			return usage.Errorf("setting its clock needs sudo or doas without a password: %v", err)
		}
		return err
	})
}

// setClock sets the guest's clock and then runs texts, as root and in one session.
func (g Guest) setClock(ctx context.Context, client *ssh.Client, texts ...string) (string, error) {
	skew := newPart("skew", "SKEWED", strconv.FormatBool(g.ClockOffset != 0))
	text := "exec 3<&0\n" + script(append([]string{skew.text(), newPart("timers").text(), newPart("clock").text()}, texts...)...)
	stdin, orders := io.Pipe()
	answers, stdout := io.Pipe()
	clock := clockDialogue{orders: orders, answers: bufio.NewReader(answers), offset: g.ClockOffset}
	output := make(chan []byte)
	go func() {
		clock.set()
		_ = orders.Close()
		rest, _ := io.ReadAll(clock.answers)
		output <- rest
	}()
	started := time.Now()
	var stderr strings.Builder
	err := client.Run(ctx, ssh.Command{
		Line: AsRoot(g.Record.User, "sh -s"), Stdin: io.MultiReader(strings.NewReader(ssh.EndGreeting+text), stdin), Stdout: stdout, Stderr: &stderr,
	})
	_, _ = stdin.Close(), stdout.Close()
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed {
		exit.Detail = strings.Join(strings.Fields(stderr.String()), " ")
	}
	logScript(ctx, text, started, err)
	return g.passWarnings(string(<-output)), err
}

// A clockDialogue is mctl's side of clock.sh.
type clockDialogue struct {
	orders  io.Writer
	answers *bufio.Reader
	offset  time.Duration // how far the clock is to be ahead of the host's
	// over says that the session has ended, and coarse that the guest's `date` knows only whole seconds, as BusyBox's does.
	over, coarse bool
}

func (c *clockDialogue) set() {
	for i := 0; ; i++ {
		lag := c.measure()
		if c.coarse {
			next := time.Now().Add(c.offset).Truncate(time.Second).Add(time.Second)
			time.Sleep(time.Until(next) - c.offset)
			c.order(fmt.Sprint("set ", next.Unix()))
			c.read()
		}
		if c.over || c.coarse || lag.Abs() < clockTolerance || i == mostCorrections {
			c.order("end")
			return
		}
		c.order(fmt.Sprintf("add %+.6f", lag.Seconds()))
	}
}

// measure returns how far the clock is behind. A reading can only come late, so the least lag is the truest.
func (c *clockDialogue) measure() time.Duration {
	least := c.read()
	for i := 1; i < mostReadings && !c.over && !c.coarse; i++ {
		c.order("read")
		lag := c.read()
		settled := (lag - least).Abs() < clockTolerance/2
		if least = min(least, lag); settled {
			break
		}
	}
	return least
}

// read returns the lag of the guest's next reading.
func (c *clockDialogue) read() time.Duration {
	for {
		line, err := c.answers.ReadString('\n')
		if err != nil {
			c.over = true
			return 0
		}
		answer, found := strings.CutPrefix(line, "mctl: clock ")
		if !found {
			continue
		}
		var seconds, fraction string
		_, _ = fmt.Sscan(answer, &seconds, &fraction)
		sinceEpoch, err := time.ParseDuration(seconds + "." + fraction + "s")
		c.coarse = c.coarse || err != nil || len(fraction) != len("123456789")
		if seconds != "cannot" { // which a reading follows
			return time.Since(time.Unix(0, 0).Add(sinceEpoch)) + c.offset
		}
	}
}

func (c *clockDialogue) order(line string) {
	_, _ = fmt.Fprintln(c.orders, line) // the session's own error says more
}

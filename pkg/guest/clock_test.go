package guest

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// offAfterSetting returns how far a simulated guest's clock is off once mctl has set it. Each start
// of its `date` takes another time, and every third answer is held up on its way.
func offAfterSetting(off time.Duration, tellsFractions, adds bool) time.Duration {
	stdin, orders := io.Pipe()
	answers, stdout := io.Pipe()
	go func() {
		defer orders.Close()
		(&clockDialogue{orders: orders, answers: bufio.NewReader(answers)}).set()
	}()
	fmt.Fprintln(stdout, "a greeting")
	for i, lines := 0, bufio.NewScanner(stdin); ; i++ {
		time.Sleep(time.Duration(i%4) * 70 * time.Millisecond)
		now, fraction := time.Now().Add(off), "%N"
		if tellsFractions {
			fraction = fmt.Sprintf("%09d", now.Nanosecond())
		}
		if i%3 == 0 {
			time.Sleep(200 * time.Millisecond)
		}
		fmt.Fprintln(stdout, "mctl: clock", now.Unix(), fraction)
		lines.Scan()
		order, value, _ := strings.Cut(lines.Text(), " ")
		switch {
		case order == "add" && adds:
			off += must(time.ParseDuration(value + "s"))
		case order == "add":
			fmt.Fprintln(stdout, "mctl: clock cannot add")
		case order == "set":
			off = time.Until(time.Unix(must(strconv.ParseInt(value, 10, 64)), 0))
		case order == "end":
			return off
		}
	}
}

func TestAClockIsSetExactlyAlthoughTheGuestAnswersLate(t *testing.T) {
	for name, date := range map[string][2]bool{"GNU": {true, true}, "BusyBox": {false, false}, "BusyBox with fractions": {true, false}} {
		for _, off := range []time.Duration{-49*time.Hour - 345*time.Millisecond, 600 * time.Millisecond} {
			synctest.Test(t, func(t *testing.T) {
				if left := offAfterSetting(off, date[0], date[1]); left.Abs() >= clockTolerance {
					t.Errorf("with %s's date, a clock that was %s off is %s off", name, off, left)
				}
			})
		}
	}
}

func TestOnlyTheDistributionsCalendarTimersAreStoppedForTheJump(t *testing.T) {
	r := newScratchRoot(t)
	r.write("/run/systemd/system/x", "")
	for _, name := range []string{"upgrade", "off", "own", "boot"} {
		r.write("/var/lib/systemd/timers/stamp-"+name+".timer", "old")
	}
	for name, setting := range map[string]string{"upgrade": "", "off": "", "boot": "OnStartupSec=1m\n", "forgetful": ""} {
		r.write("/var/units/"+name+".timer", "OnCalendar=daily\n"+setting)
	}
	r.stub("date", "")
	r.stub("systemctl", `[ "$1" != list-units ] || printf '%s.timer loaded active waiting A timer\n' upgrade own boot forgetful`)
	r.run(r.command(strings.ReplaceAll(newPart("timers").text(), "/lib/systemd/system/", "/var/units/"), newPart("renew", "NOW", "7").text()))
	_, calls, _ := strings.Cut(r.read("/calls"), "\n")
	equal(t, calls, "systemctl stop -- upgrade.timer\ndate -u -s @7\nsystemctl start --no-block -- upgrade.timer\n")
	equal(t, r.read("/var/lib/systemd/timers/stamp-upgrade.timer")+" "+r.read("/var/lib/systemd/timers/stamp-off.timer"), " old")
}

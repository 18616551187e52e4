package fault

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"mctl/pkg/machinefile"
	"mctl/pkg/usage"
)

// This file reads the arguments of `mctl fault`, for that command and for a fault step.

// Arguments names those that a fault of the kind takes.
func (k Kind) Arguments() string {
	return strings.TrimSpace("TARGET " + map[Kind]string{Partition: "TARGET", Delay: "TIME", Loss: "PERCENT", Clock: "OFFSET", SlowDisk: "RATE"}[k])
}

// AddFlags adds those of the fault's kind, which fill the fault in.
func (f *Fault) AddFlags(flags *pflag.FlagSet) {
	if f.Kind == Delay {
		flags.DurationVar(&f.Jitter, "jitter", 0, "vary each delay by up to this `TIME`, either way")
	}
	if f.Kind == Partition {
		flags.BoolVar(&f.OneWay, "one-way", false, "drop only what the first side sends to the second")
		flags.Func("port", "cut only this TCP and UDP `PORT`", func(text string) error {
			port, err := strconv.ParseUint(text, 10, 16)
			if f.Port = uint16(port); err != nil || port == 0 {
				return errors.New("give a port from 1 to 65535")
			}
			return nil
		})
	}
}

// ReadArguments takes the Arguments of the fault's kind, after its flags. Machines and Others are then targets.
func (f *Fault) ReadArguments(args []string) (err error) {
	if len(args) != len(strings.Fields(f.Kind.Arguments())) {
		return usage.Errorf("expected %s %s", f.Kind, f.Kind.Arguments())
	}
	text := args[len(args)-1]
	switch f.Machines = splitTargets(args[0]); f.Kind {
	case Partition:
		f.Others = splitTargets(text)
	case Delay:
		if f.Delay, err = time.ParseDuration(text); err != nil || f.Delay <= 0 || f.Delay > time.Minute {
			return usage.Errorf("%q is no delay: give a time of up to a minute with its unit, such as 200ms", text)
		}
		if f.Jitter < 0 || f.Jitter > f.Delay {
			return usage.Errorf("--jitter must be from zero to the delay")
		}
	case Loss:
		if f.Percent, err = strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64); err != nil || math.IsNaN(f.Percent) || f.Percent <= 0 || f.Percent > 100 {
			return usage.Errorf("%q is no loss: give a percentage above 0 and up to 100, such as 10%%", text)
		}
	case Clock:
		f.Offset, err = parseOffset(text)
	case SlowDisk:
		f.Rate, err = machinefile.ParseRate(text)
	case Isolate, Pause, Crash:
	}
	return usage.Wrap(err)
}

func parseOffset(text string) (time.Duration, error) {
	const furthest = 9999 * 24 * time.Hour
	if text != "" && (text[0] == '+' || text[0] == '-') {
		if offset, err := machinefile.ParseAge(text[1:]); err == nil && offset <= furthest {
			if text[0] == '-' {
				offset = -offset
			}
			return offset, nil
		}
	}
	return 0, fmt.Errorf("%q is no offset: give a sign and a time of up to 9999 days, such as +30s, -2h or +400d", text)
}

// splitTargets leaves a /regex/ whole.
func splitTargets(text string) []string {
	if strings.HasPrefix(text, "/") {
		return []string{text}
	}
	return strings.Split(text, ",")
}

// A Choice names faults to clear: one by its id, those of a kind, or with neither all.
type Choice struct {
	ID   int
	Kind Kind
}

// ParseChoice reads the arguments of `mctl fault clear`.
func ParseChoice(args []string) (Choice, error) {
	if len(args) == 0 {
		return Choice{}, nil
	}
	if id, err := strconv.Atoi(args[0]); len(args) == 1 && err == nil && id > 0 {
		return Choice{ID: id}, nil
	}
	if len(args) == 1 && slices.Contains(kinds, Kind(args[0])) {
		return Choice{Kind: Kind(args[0])}, nil
	}
	return Choice{}, usage.Errorf("%q names no fault: give an id from `mctl fault list`, a kind such as partition, or nothing for all", strings.Join(args, " "))
}

func (c Choice) includes(f Fault) bool { return c == Choice{} || c.ID == f.ID || c.Kind == f.Kind }

// A Request is a fault to set or, if that has no kind, the faults to clear.
type Request struct {
	Set   Fault
	Clear Choice
}

// Parse reads what follows `mctl fault` on a command line.
func Parse(line string) (r Request, err error) {
	words := strings.Fields(line)
	if len(words) > 0 && words[0] == "clear" {
		r.Clear, err = ParseChoice(words[1:])
		return r, err
	}
	if len(words) == 0 || !slices.Contains(kinds, Kind(words[0])) {
		return r, fmt.Errorf("expected clear or a kind of fault (%s), found %q", strings.ReplaceAll(strings.Trim(fmt.Sprint(kinds), "[]"), " ", ", "), line)
	}
	r.Set.Kind, words = Kind(words[0]), words[1:]
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	if r.Set.AddFlags(flags); flags.HasFlags() { // a clock's offset may look like one
		if err := flags.Parse(words); err != nil {
			return r, err
		}
		words = flags.Args()
	}
	return r, r.Set.ReadArguments(words)
}

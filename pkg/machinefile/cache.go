package machinefile

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

// cacheReader also takes true and false, for which it gives the defaults and nil.
func cacheReader() Reader[*Cache] {
	type c = Cache
	start := func(*node) c { return c{MaxAge: DefaultMaxAge} }
	full := object(start,
		field("inputs", "Patterns for the synced files that matter to the step, and for what its programs read on the host. Default: every synced file.",
			list(checked("a pattern", checkInputPattern)), func(c *c, v []string) { c.Inputs = append([]string{}, v...) }),
		field("max_age", "How long the checkpoint serves, such as 12h or 30d. Default: 7d.",
			scalar("a time", ParseAge), func(c *c, v time.Duration) { c.MaxAge = v }),
		field("memory", "Whether the guests' memory is saved too. Without it, the machines restart after the step. Default: true.",
			boolean(), func(c *c, v bool) { c.DisksOnly = !v }),
	)
	return Reader[*c]{full.as(mapOrScalarForm).shape, func(s scope, from *node) (*c, bool) {
		if from.kind != scalarNode {
			cache, ok := full.read(s, from)
			return &cache, ok
		}
		if wanted, ok := boolean().read(s, from); !wanted {
			return nil, ok
		}
		return new(start(from)), true
	}}
}

func checkInputPattern(pattern string) error {
	if !doublestar.ValidatePattern(pattern) {
		return fmt.Errorf("%s has a [ or { that is not closed; put a backslash before one that is part of a name", quote(pattern))
	}
	return notBlank(pattern)
}

// ParseAge reads a time as the machinefile gives one, or a number of days.
func ParseAge(text string) (time.Duration, error) {
	if days := regexp.MustCompile(`(?i)^\s*([1-9]\d{0,3})\s*(d|days?)\s*$`).FindStringSubmatch(text); days != nil {
		n, _ := strconv.Atoi(days[1])
		return time.Duration(n) * 24 * time.Hour, nil
	}
	age, err := parseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("expected a time above zero, such as 12h or 7d, found %s", quote(text))
	}
	return age, nil
}

// Sources returns the machinefile and its local override, if it has one.
func (l *Lab) Sources() []string { return append(overrides(l.File), l.File) }

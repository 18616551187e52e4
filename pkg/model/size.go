package model

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// String gives the size in its largest unit, to one decimal: "384 MiB", "1.5 GiB".
func (s Size) String() string {
	value := float64(s)
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(units) > 1 && math.Round(math.Abs(value)*10) >= 10240 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + units[0]
}

// Exact is String without rounding: "1025 MiB".
func (s Size) Exact() string {
	switch {
	case s%GiB == 0:
		return s.String()
	case s%MiB == 0:
		return fmt.Sprintf("%d MiB", s/MiB)
	}
	return fmt.Sprintf("%d bytes", s)
}

package machinefile

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"mctl/pkg/model"
)

// A sizeRange bounds a setting, to catch a number that was meant in another unit.
type sizeRange struct {
	noun        string
	bareUnit    string // of a number without one
	least, most model.Size
}

var (
	memorySizes = sizeRange{"memory", "MiB", 32 * model.MiB, 16 * model.TiB}
	diskSizes   = sizeRange{"a disk", "GiB", model.MiB, 64 * model.TiB}
)

var sizeUnits = map[string]model.Size{
	"b": 1,
	"k": model.KiB, "kb": model.KiB, "ki": model.KiB, "kib": model.KiB,
	"m": model.MiB, "mb": model.MiB, "mi": model.MiB, "mib": model.MiB,
	"g": model.GiB, "gb": model.GiB, "gi": model.GiB, "gib": model.GiB,
	"t": model.TiB, "tb": model.TiB, "ti": model.TiB, "tib": model.TiB,
}

// ParseDiskSize reads a size as the machinefile gives that of a disk.
func ParseDiskSize(text string) (model.Size, error) { return diskSizes.parse(text) }

// ParseRate reads how much a disk moves in a second.
func ParseRate(text string) (model.Size, error) {
	return sizeRange{"a disk's rate", "MiB", model.KiB, model.TiB}.parseExactly(strings.TrimSuffix(text, "/s"))
}

// parse rounds up to whole MiB.
func (r sizeRange) parse(text string) (model.Size, error) {
	size, err := r.parseExactly(text)
	return (size + model.MiB - 1) / model.MiB * model.MiB, err
}

// parseExactly reads a number and a unit, always binary.
func (r sizeRange) parseExactly(text string) (model.Size, error) {
	trimmed := strings.TrimSpace(text)
	number := strings.TrimRightFunc(trimmed, unicode.IsLetter)
	suffix := strings.ToLower(cmp.Or(trimmed[len(number):], r.bareUnit))
	number = strings.TrimSpace(number)
	if strings.Contains(number, ",") {
		return 0, fmt.Errorf("the comma in %s is ambiguous; write decimals with a point (1.5G) and thousands without a separator (2048)", quote(text))
	}
	unit, known := sizeUnits[suffix]
	value, err := strconv.ParseFloat(number, 64)
	if !known || err != nil || strings.Trim(number, "0123456789.") != "" {
		return 0, fmt.Errorf("expected a size such as 512MiB or 2GiB, found %s", quote(text))
	}
	bytes := math.Ceil(value * float64(unit))
	if bytes >= math.MaxInt64 {
		return 0, fmt.Errorf("%s is too large", quote(text))
	}
	size := model.Size(bytes)
	if size < r.least || size > r.most {
		return 0, fmt.Errorf("%s is %v, and %s must be from %v to %v; a bare number is %s", quote(text), size, r.noun, r.least, r.most, r.bareUnit)
	}
	return size, nil
}

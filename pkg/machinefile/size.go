package machinefile

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"mctl/pkg/model"
)

// parseSize reads a number and a unit, always binary. bare is the unit of a
// number without one.
func parseSize(text string, bare model.Size) (model.Size, error) {
	trimmed := strings.TrimSpace(text)
	number := strings.TrimRightFunc(trimmed, unicode.IsLetter)
	suffix := strings.ToLower(trimmed[len(number):])
	number = strings.TrimSpace(number)
	if strings.Contains(number, ",") {
		return 0, fmt.Errorf("the comma in %s is ambiguous; write decimals with a point (1.5G) and thousands without a separator (2048)", quote(text))
	}
	unit, known := unitOf(suffix, bare)
	value, err := strconv.ParseFloat(number, 64)
	if !known || err != nil || strings.Trim(number, "0123456789.") != "" {
		return 0, fmt.Errorf("expected a size such as 512MiB or 2GiB, found %s", quote(text))
	}
	bytes := math.Ceil(value * float64(unit))
	if bytes >= math.MaxInt64 {
		return 0, fmt.Errorf("%s is too large", quote(text))
	}
	return model.Size(bytes), nil
}

func unitOf(suffix string, bare model.Size) (model.Size, bool) {
	switch suffix {
	case "":
		return bare, true
	case "b":
		return 1, true
	case "k", "kb", "ki", "kib":
		return model.KiB, true
	case "m", "mb", "mi", "mib":
		return model.MiB, true
	case "g", "gb", "gi", "gib":
		return model.GiB, true
	case "t", "tb", "ti", "tib":
		return model.TiB, true
	}
	return 0, false
}

// parseMemory rounds up to whole MiB. Its bounds catch a number that was meant
// in another unit.
func parseMemory(text string) (model.Size, error) {
	const least, most = 32 * model.MiB, 16 * model.TiB
	size, err := parseSize(text, model.MiB)
	if err != nil {
		return 0, err
	}
	if size < least || size > most {
		return 0, fmt.Errorf("%s is %v, and memory must be from %v to %v; a bare number is MiB", quote(text), size, least, most)
	}
	return (size + model.MiB - 1) / model.MiB * model.MiB, nil
}

// parseDiskSize is parseMemory for a disk.
func parseDiskSize(text string) (model.Size, error) {
	const least, most = model.MiB, 64 * model.TiB
	size, err := parseSize(text, model.GiB)
	if err != nil {
		return 0, err
	}
	if size < least || size > most {
		return 0, fmt.Errorf("%s is %v, and a disk must be from %v to %v; a bare number is GiB", quote(text), size, least, most)
	}
	return (size + model.MiB - 1) / model.MiB * model.MiB, nil
}

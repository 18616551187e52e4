package network

import (
	"encoding/binary"
	"slices"
	"testing"

	"mctl/pkg/fault"
)

func TestAPartialPartitionDropsOnlyItsDirectionAndItsPort(t *testing.T) {
	frame := func(etherType uint16, header []byte, ports ...uint16) []byte {
		data := slices.Concat(binary.BigEndian.AppendUint16(make([]byte, 12), etherType), header)
		for _, port := range ports {
			data = binary.BigEndian.AppendUint16(data, port)
		}
		return data
	}
	v4 := func(protocol byte) []byte {
		return slices.Concat([]byte{0x45}, make([]byte, 8), []byte{protocol}, make([]byte, 10))
	}
	v6 := func(protocol byte) []byte { return slices.Concat(make([]byte, 6), []byte{protocol}, make([]byte, 33)) }
	frames := [][]byte{
		frame(etherIPv4, v4(ipTCP), 40000, 5432), frame(etherIPv6, v6(ipUDP), 5432, 40000), frame(etherIPv4, v4(ipTCP), 40000, 80),
		frame(0x0806, make([]byte, 28)), frame(etherIPv6, v6(ipICMPv6), neighborSolicitation<<8), frame(etherIPv4, v4(ipTCP)[:9]),
	}
	for line, want := range map[string]string{
		"partition a b --one-way":             "xxx--- ------",
		"partition a b --port 5432":           "xx---- xx----",
		"partition a b --port 5432 --one-way": "x----- ------",
	} {
		r, err := fault.Parse(line)
		check(t, err)
		dropped := func(from, to string) (marks string) {
			for _, one := range frames {
				faults := []fault.Fault{r.Set}
				marks += map[bool]string{true: "x", false: "-"}[fault.LinkBetween(faults, from, to).Cut || isDropped(one, fault.DropsBetween(faults, from, to))]
			}
			return marks
		}
		if got := dropped("a", "b") + " " + dropped("b", "a"); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

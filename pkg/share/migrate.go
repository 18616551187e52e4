package share

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
)

// Version 1 of the ledger was only in the guest. It is gzipped, and its stamps are of another kind, so
// each file is read once more.

func isLedgerV1(in *bufio.Reader) bool {
	magic, _ := in.Peek(2)
	return string(magic) == "\x1f\x8b"
}

func readLedgerV1(in io.Reader) (ledger, error) {
	text, err := gzip.NewReader(in)
	if err != nil {
		return ledger{}, errDamaged
	}
	l := ledger{entries: map[string]ledgerEntry{}}
	lines := bufio.NewScanner(io.LimitReader(text, maxListing))
	lines.Scan()
	_, err = fmt.Sscanf(lines.Text(), "mctl ledger 1 %q %q", &l.Machine, &l.Folder)
	for err == nil && lines.Scan() {
		var name string
		var v version
		if _, err = fmt.Sscanf(lines.Text(), "%q %d %o %q", &name, &v.kind, &v.mode, &v.content); isEntryName(name) && !v.absent() {
			l.entries[name] = ledgerEntry{agreed: v}
		}
	}
	if err != nil || lines.Err() != nil {
		return ledger{}, errDamaged
	}
	return l, nil
}

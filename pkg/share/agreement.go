package share

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"mctl/pkg/copy"
)

// This file decides which ledger an exchange goes by, and keeps the host's and the guest's in step.

func (c *guestCopy) ledgerFile() string { return filepath.Join(c.dir, shortDigest(c.To)+".ledger") }

// readHostLedger leaves the ledger without a mark unless the host has one for the machine as it is now.
func (c *guestCopy) readHostLedger(withEntries bool) error {
	c.ledger = ledger{}
	file, err := os.Open(c.ledgerFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var l ledger
	if withEntries {
		l, err = readLedger(file)
	} else {
		l, err = readHeading(bufio.NewReader(file))
	}
	if err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	if l.Machine == c.uuid && l.Restored.Equal(c.restored) {
		c.ledger = l
	}
	return nil
}

// isUpToDate reports whether neither side has changed since an exchange that left nothing to do.
func (c *guestCopy) isUpToDate(hostSum stamp) bool {
	return c.ledger.mark == c.mark && c.ledger.Folder == c.folderID && c.ledger.GuestSum == c.sum && c.ledger.HostSum == hostSum
}

// chooseLedger finds out what the guest and the host last agreed on. It reports whether the guest has
// just come from a checkpoint.
func (c *guestCopy) chooseLedger() (fromCheckpoint bool, err error) {
	if err := c.readHostLedger(true); err != nil {
		return false, err
	}
	known := c.ledger.mark != ""
	if known && c.mark == c.ledger.NextMark { // mctl was killed once the guest had its copy
		c.ledger.confirm()
	}
	if c.ledger.mark == c.mark && c.ledger.Folder == c.folderID {
		return false, nil
	}
	own, err := readLedger(strings.NewReader(c.ownLedger))
	if err != nil && !errors.Is(err, errDamaged) {
		return false, err
	}
	next := ledger{mark: c.mark, heading: heading{Machine: c.uuid, Restored: c.restored, Folder: c.folderID}, entries: own.entries}
	wentBack := !known && !c.restored.IsZero()
	switch {
	case wentBack:
		next.OldBefore = c.restored
	case c.mark == noLedger, c.mark == c.ledger.mark, !known && own.Machine == c.uuid && own.Folder != c.folderID:
		next.First, next.entries = true, nil // the folder is new, or has been replaced
	case known: // somebody has put the machine back without mctl, at a time that is not known
		next.OldBefore = time.Now()
	case own.Machine != c.uuid: // the files have come with an image or a checkpoint
		next.OldBefore, fromCheckpoint = c.created, c.fromCheckpoint
	}
	if next.entries == nil {
		next.entries = map[string]ledgerEntry{}
	}
	for name, e := range next.entries {
		// No guest names a file of the host, and only the host's ledger knows of a change that is under way.
		e.pending = nil
		next.entries[name] = e
	}
	c.ledger, c.ledgerChanged = next, true
	return fromCheckpoint, nil
}

// confirm notes that the guest has the copy that was on its way.
func (l *ledger) confirm() {
	l.mark, l.NextMark, l.First, l.OldBefore = l.NextMark, "", false, time.Time{}
}

// set changes an entry of the ledger.
func (c *guestCopy) set(name string, e ledgerEntry) {
	if c.ledger.entries[name] == e {
		return
	}
	c.ledgerChanged = true
	if c.ledger.entries[name] = e; e == (ledgerEntry{}) {
		delete(c.ledger.entries, name)
	}
}

// settleKilledTakes finds out which of the guest's changes the host had taken when mctl was killed.
func (c *guestCopy) settleKilledTakes(host *hostFolder) (found bool) {
	for name, e := range c.ledger.entries {
		if e.pending == nil || !e.pending.toHost {
			continue
		}
		_, err := os.Lstat(e.pending.staged)
		taken := e.pending.hasContent() && err != nil || e.pending.absent() && host.entries[name].stamp != e.hostStamp
		if taken {
			e = ledgerEntry{agreed: e.pending.version, remark: maybeNotTaken}
		}
		e.pending, found = nil, true
		c.set(name, e)
	}
	return found
}

func (c *guestCopy) saveLedger() error {
	if err := c.ledger.save(c.ledgerFile()); err != nil {
		return fmt.Errorf("cannot write in %s: %w", c.dir, copy.Cause(err))
	}
	return nil
}

// sendLedger gives the guest a copy of the ledger under a new mark.
func (c *guestCopy) sendLedger(ctx context.Context) error {
	c.ledger.NextMark = rand.Text()
	if err := c.saveLedger(); err != nil {
		return err
	}
	next := c.ledger
	next.confirm()
	text, finish := copy.PipeArchive(next.write)
	// The last line tells the guest that mctl was not killed on the way.
	err := c.run(ctx, "record", io.MultiReader(text, strings.NewReader("end\n")), func(io.Reader) error { return nil })
	if err = errors.Join(err, finish()); err == nil {
		c.ledger = next
	}
	return err
}

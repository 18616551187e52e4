package fakevirt

import "mctl/pkg/guest/guesttest"

// writeMailbox moves what a template's guest has written to its mailbox onto that disk. The guest is then parked.
func (g *guest) writeMailbox() {
	word, written := g.root.files[guesttest.MailboxFile]
	if written && g.mailbox != nil {
		delete(g.root.files, guesttest.MailboxFile)
		g.mailbox.write(0, []byte(word))
		g.parked = true
	}
}

// readMailbox has a parked guest run the script of a clone, if it finds one.
func (g *guest) readMailbox() {
	if g.parked && !g.broken && g.mailbox != nil && g.root.files.BecomeClone(string(g.mailbox.data)) {
		g.parked = false
	}
}

package engine

import (
	"context"

	"mctl/pkg/model"
)

// A Cloner is a Lab that can start new machines warm.
type Cloner interface {
	// Template returns the one for a new machine, which need not exist yet, or why it can have
	// none. The recipe stands for all that is done inside the template's guest.
	Template(ctx context.Context, m model.Spec, recipe string) (t Template, whyNot string, err error)
}

// A Template is the saved memory and disk of a booted guest. It has a mailbox: a small disk through
// which that guest says that it can be saved, and each clone gets the script with its identity.
type Template interface {
	// Guests reaches the template's own machine.
	Guests
	Name() string
	// Machine returns the spec of that machine.
	Machine() model.Spec
	// Complete reports whether the template can be cloned.
	Complete(ctx context.Context) (bool, error)
	// Lock waits until no other process of the user works on the template. Boot, Save and Remove need it.
	Lock(ctx context.Context) (unlock func(), err error)
	// Boot starts the machine, which ends with stop, or when mctl does.
	Boot(ctx context.Context, seed map[string][]byte) (stop func(), err error)
	ReadMailbox(ctx context.Context) ([]byte, error)
	// Save ends the machine, and makes the template complete.
	Save(ctx context.Context) error
	Remove(ctx context.Context) error
	// Clone starts a machine that Create has just made from where the template was saved. It does
	// not depend on the template afterwards.
	Clone(ctx context.Context, spec Spec, mailbox []byte) error
	// UndoClone powers the clone off and discards its root disk, so that it can boot cold.
	UndoClone(ctx context.Context, m model.Spec) error
}

// How a guest finds its mailbox, and how large that is.
const (
	MailboxSerial = "mctl-mailbox"
	MailboxSize   = 512 << 10
)

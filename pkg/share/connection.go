package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"mctl/pkg/guest"
	"mctl/pkg/ssh"
)

// loginLimit is short, because halt and destroy wait that long for a guest that hangs.
const loginLimit = 30 * time.Second

// A connection logs in to a machine when it is first needed, and runs one command at a time.
type connection struct {
	guests  guest.Lab
	machine string

	turn   sync.Mutex
	client *ssh.Client
	failed bool
}

func (c *connection) run(ctx context.Context, command ssh.Command) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	err := c.guests.During(ctx, c.machine, func(ctx context.Context) (err error) {
		if c.client == nil {
			limited, cancel := context.WithTimeout(ctx, loginLimit)
			defer cancel()
			if c.client, err = c.guests.Login(limited, c.machine); err != nil {
				return fmt.Errorf("cannot log in: %w", err)
			}
		}
		return c.client.Run(ctx, command)
	})
	if err != nil && !errors.As(err, new(*ssh.ExitError)) {
		c.failed = ctx.Err() == nil
		c.close()
	}
	return err
}

func (c *connection) close() {
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"mctl/pkg/debuglog"
)

// A call to a member that has died hangs, and so does every call while the cluster's database has
// no leader. Work may rightly take minutes, so it has no deadline. The cluster is watched instead.

const (
	lookEvery = 2 * time.Second
	// A new leader takes over in about half a minute.
	longestSilence = 45 * time.Second
	// memberPatience is how long a member that is listed as offline has to prove that wrong.
	memberPatience = 4 * time.Second
	retryFor       = 50 * time.Second
	retryEvery     = 500 * time.Millisecond
)

// An OfflineError says that a member of the cluster is down.
type OfflineError struct{ Member string }

func (e *OfflineError) Error() string {
	return fmt.Sprintf("the cluster member %s is offline: run this again once `incus cluster list` shows it online", e.Member)
}

// ErrSilent says that the daemon, or the database of its cluster, has stopped answering.
var ErrSilent = errors.New("has not answered for " + longestSilence.String())

// To make or remove a bridge, Incus 6.0 lists all of a host's interfaces and reads each. It gives up
// if one has gone in between, as when somebody else's container stops.
const interfaceVanished = `failed to delete bridge children interfaces.*link show`

// passing matches the failures that come of a member's death, a change of leader, an operation
// that an earlier command has left running, or an interface that has vanished.
var passing = regexp.MustCompile(`(?i)no available (dqlite|cowsql) leader|not leader|leadership lost|database is locked|bad connection|` +
	`failed to begin transaction|transaction has already been|deadline exceeded|unable to connect to|missing event connection|` +
	`connection re(set|fused)|closed network connection|broken pipe|i/o timeout|no route to host|\bEOF\b|is busy|instance.* already exists|isn't ready yet|daemon is (starting|shutting)|` +
	operationLost + `|` + interfaceVanished)

func mayPass(err error) bool {
	if failure, answered := errors.AsType[*Error](err); answered {
		return passing.MatchString(failure.Message)
	}
	// A daemon that was never there is not waited for.
	_, unanswered := errors.AsType[*linkError](err)
	return unanswered && !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) &&
		passing.MatchString(err.Error())
}

// Do runs work, which has to be safe to repeat, and repeats it after failures that pass. It ends the
// work with an *OfflineError if the named member dies, and with ErrSilent if the cluster does.
func (c *Client) Do(ctx context.Context, member string, work func(context.Context) error) error {
	if c.health.knownOffline(member) {
		return &OfflineError{member}
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for sleep(ctx, lookEvery) {
			if err := c.look(ctx, member); err != nil {
				end(err)
			}
		}
	}()
	var firstFailure time.Time
	for {
		err := work(ctx)
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if !mayPass(err) || time.Since(firstFailure) > retryFor {
			return err
		}
		debuglog.Print(ctx, "retry", slog.String("error", err.Error()))
		if !sleep(ctx, retryEvery) {
			return context.Cause(ctx)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// health is what was last seen of the cluster. All work shares it, so that watching a thousand
// calls takes no more than watching one.
type health struct {
	mu      sync.Mutex
	looking chan struct{} // closed when the look that is under way has ended
	seen    time.Time
	offline []string
	silent  error
}

func (h *health) knownOffline(member string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.seen) < 2*lookEvery && slices.Contains(h.offline, member)
}

// look returns why work on a member cannot end, or nil.
func (c *Client) look(ctx context.Context, member string) error {
	h := &c.health
	h.mu.Lock()
	if h.looking == nil && time.Since(h.seen) >= lookEvery {
		h.looking = make(chan struct{})
		go func() {
			offline, silent := c.findOffline(context.WithoutCancel(ctx))
			h.mu.Lock()
			defer h.mu.Unlock()
			close(h.looking)
			h.looking, h.seen, h.offline, h.silent = nil, time.Now(), offline, silent
		}()
	}
	looking := h.looking
	h.mu.Unlock()
	if looking != nil {
		select {
		case <-ctx.Done():
			return nil
		case <-looking:
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Contains(h.offline, member) {
		return &OfflineError{member}
	}
	return h.silent
}

func (c *Client) findOffline(ctx context.Context) (offline []string, _ error) {
	limited, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	if c.route != nil {
		go c.route.probe(limited)
	}
	members, err := c.Members(limited)
	for (mayPass(err) || errors.As(err, new(*linkError))) && sleep(limited, retryEvery) {
		members, err = c.Members(limited)
	}
	if limited.Err() != nil {
		return nil, fmt.Errorf("Incus at %s %w: it is down, or its cluster has lost its quorum\n"+
			"  Bring back more than half of the cluster's database members, and run this again.", c.Where, ErrSilent)
	}
	for _, m := range members {
		if m.Status == Offline {
			offline = append(offline, m.Name)
		}
	}
	return offline, nil
}

// Members returns those of the cluster. After a change of leader Incus lists them all as offline
// for a while, so each of those is asked itself.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	members, err := List[Member](ctx, c, At("cluster", "members"))
	ctx, cancel := context.WithTimeout(ctx, memberPatience)
	defer cancel()
	var asking sync.WaitGroup
	for i, m := range members {
		if m.Status == Offline {
			asking.Go(func() {
				if _, err := Get[Server](ctx, c, At().On(m.Name)); err == nil {
					members[i].Status = Online
				}
			})
		}
	}
	asking.Wait()
	return members, err
}

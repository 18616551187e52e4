package guest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Scrub waits for the guest and takes its identity away, so that nobody can log
// in to it again. With boxKey, a public key, it is made a box that this opens.
// It returns what the user should know of the result.
func (g Guest) Scrub(ctx context.Context, boxKey string, stage func(string)) (warning string, err error) {
	w, err := g.awaitCopy(ctx, stage, (*wait).booted)
	if err != nil {
		return "", err
	}
	defer w.disconnect()
	stage("removing its identity")
	seeded := "yes"
	if g.Record.Image.Box {
		seeded = ""
	}
	texts := []string{undoOutside(), newPart("scrub", "CLIENT_KEY", strings.Fields(g.Keys.Client.Public())[1], "SEEDED", seeded).text()}
	if boxKey != "" {
		texts = append(texts, g.boxPart(boxKey).text())
	}
	warning, err = g.run(ctx, w.client, AsRoot(g.Record.User, "sh -s"), script(append(texts, newPart("trim").text())...))
	if err != nil {
		return "", fmt.Errorf("removing the identity from its copy: %w", err)
	}
	return strings.TrimSpace(warning), nil
}

// awaitCopy logs in to a machine's copy that has just been started, and waits until it passes the check.
func (g Guest) awaitCopy(ctx context.Context, stage func(string), check func(*wait, context.Context) error) (_ *wait, err error) {
	g.Record.Ready = false
	for w := g.newWait(stage); ; {
		failure := w.connect(ctx)
		if failure == nil {
			if failure = check(w, ctx); failure == nil {
				return w, nil
			}
		}
		w.disconnect()
		// The end of ctx says less than the failure before it.
		if err == nil || ctx.Err() == nil {
			err = failure
		}
		if _, final := errors.AsType[permanent](failure); final || ctx.Err() != nil {
			return nil, &NotReadyError{Check: "waiting for its copy to boot", Err: err}
		}
		time.Sleep(max(w.pauseAfter(failure), retryEvery/4))
	}
}

func (g Guest) boxPart(key string) part {
	// A libvirt box brings its own way to find its first NIC.
	var mac string
	if !g.Record.Image.Box || g.Record.Image.VirtualBox {
		mac = g.Record.MAC
	}
	return newPart("box", "BOX_KEY", key, "FIRST_MAC", mac, "FOLLOWER", embedded("firstnic"))
}

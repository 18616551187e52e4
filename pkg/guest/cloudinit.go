package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/ssh"
)

var errCloudInit = errors.New("cloud-init failed")

// cloudInitErrors returns what cloud-init failed at. Its warnings do not count.
func (f facts) cloudInitErrors() []string {
	var result struct {
		V1 struct{ Errors []string }
	}
	_ = json.Unmarshal([]byte(f.result), &result)
	failures := result.V1.Errors
	// A stage that is killed records no error, and the later ones run all the same.
	var status struct{ V1 map[string]json.RawMessage }
	_ = json.Unmarshal([]byte(f.status), &status)
	for _, name := range slices.Sorted(maps.Keys(status.V1)) {
		var stage struct{ Start, Finished float64 }
		if json.Unmarshal(status.V1[name], &stage) == nil && stage.Start != 0 && stage.Finished == 0 {
			failures = append(failures, "it has died in its stage "+name)
		}
	}
	if f.cloudInitDied && len(failures) == 0 {
		return []string{"it has ended without a result"}
	}
	return failures
}

// checkCloudInit fails if cloud-init has, and says nothing of one that is still at work.
func (w *wait) checkCloudInit(ctx context.Context) error {
	// A box's cloud-init has no seed to find, so its complaints do not count.
	failures := w.facts.cloudInitErrors()
	switch {
	case len(failures) == 0 || w.Record.Image.Box:
		return nil
	case w.Record.DiskRaised && !w.Record.Image.Scripted():
		return w.growAndRestart(ctx)
	}
	return permanent{fmt.Errorf("%w: %s", errCloudInit, strings.Join(failures, "; "))}
}

// growAndRestart mends a guest whose disk was raised because it is full. cloud-init would grow the
// filesystem, but dies before that for want of room, and so leaves the rest of its work undone too.
func (w *wait) growAndRestart(ctx context.Context) error {
	w.stage("growing its root filesystem")
	if _, err := w.run(ctx, w.client, AsRoot(w.Record.User, "sh -s"), script(w.grow().text())); err != nil {
		return w.setUpResult(err)
	}
	w.emit(event.Notice, "cloud-init failed, as it does on a full disk: rebooting with the larger root filesystem")
	w.Record.DiskRaised = false
	// The reboot may kill the script, or its connection.
	_, err := w.run(ctx, w.client, AsRoot(w.Record.User, "sh -s"), script(newPart("restart").text()))
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status < bySignal {
		return permanent{fmt.Errorf("`reboot` failed: %w", err)}
	}
	return errRestarting
}

// bySignal is the least status of a command that was killed.
const bySignal = 128

var errRestarting = pending{errors.New("it is about to reboot")}

package hypervisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/tasks"
)

// A base is named basePrefix, its family, and who uploaded it. Empty volumes
// stand beside it, as libvirt can neither rename a volume nor lock one.
const (
	basePrefix = "mctl-base-"
	// complete ends the name of the volume that marks a base as complete.
	complete = ".complete"
	// claimed and a family end the name of a machine's volume, which keeps the
	// family's bases from before they are uploaded until the machine is destroyed.
	claimed = "base-"
	// removing follows a family while somebody looks whether its base can go.
	removing = ".removing-"
	// removalLimit is how long that may take before it counts as cut off.
	removalLimit = changeLimit
)

// EnsureBase uploads a base unless the pool holds a complete one of that
// digest, keeps it for the machine, and returns its volume's name.
//
// One user's processes take turns under a lock. Other users and other hosts
// share no lock with us, so each uploads under a name of its own: nobody writes
// to, or clears away, a volume that another may be filling.
func (p Pool) EnsureBase(ctx context.Context, owner Owner, machine string, base engine.Image) (string, error) {
	family := basePrefix + engine.ShortDigest(base.Digest)
	unlock, err := p.h.runtime.Lock(ctx, family)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := p.EnsureFile(ctx, owner.Volume(machine, claimed+engine.ShortDigest(base.Digest))); err != nil {
		return "", err
	}
	volumes, err := p.awaitRemovals(ctx, family)
	if err != nil {
		return "", err
	}
	slices.Sort(volumes)
	for _, name := range volumes {
		if strings.HasPrefix(name, family+"-") && slices.Contains(volumes, name+complete) {
			// libvirt does not sync an upload, so a power cut may have kept only the marker.
			if whole, err := p.reaches(ctx, name, base.Size); whole || err != nil {
				return name, err
			}
		}
	}
	name := family + "-" + p.h.client() + ".img"
	if slices.Contains(volumes, name) && slices.Contains(volumes, name+complete) {
		if err := p.checkReplaceable(ctx, name, base.Label); err != nil {
			return "", err
		}
	}
	if err := p.Remove(ctx, name+complete); err != nil {
		return "", err
	}
	err = p.upload(ctx, name, base.Size, base.Open, func(done int64) {
		p.h.emit(event.Event{Kind: event.Progress, Name: "uploading " + base.Label, Done: done, Total: base.Size})
	})
	if err == nil {
		err = p.checkArrival(ctx, name, base.Size)
	}
	if err != nil {
		// The next upload would clear it too, but the disk may be full now.
		brief, cancel := tasks.Cleanup(ctx, time.Second)
		defer cancel()
		_ = p.Remove(brief, name)
		return "", err
	}
	return name, p.EnsureFile(ctx, name+complete)
}

// checkReplaceable refuses to take a short base from under the disks that rest on it.
func (p Pool) checkReplaceable(ctx context.Context, name, label string) error {
	infos, err := p.h.AllVolumes(ctx)
	for _, v := range infos {
		if v.Path() == p.Path(name) && len(v.resting) > 0 {
			return fmt.Errorf("the pool's copy of %s (%s) is cut short, as after a power cut, and the disks of %s rest on it: "+
				"destroy those machines, and `mctl up` uploads it again", label, name, strings.Join(v.resting, ", "))
		}
	}
	return err
}

// client tells apart those who share no lock.
func (h *Hypervisor) client() string {
	host, _ := os.Hostname()
	sum := sha256.Sum256([]byte(host + "\n" + string(h.runtime)))
	return fmt.Sprintf("%x", sum[:4])
}

// awaitRemovals returns the pool's volumes once nobody is removing a base of the
// family. The caller holds its lock, so a removal of our own was cut off.
func (p Pool) awaitRemovals(ctx context.Context, family string) ([]string, error) {
	for began, told := time.Now(), false; ; {
		volumes, err := p.Volumes(ctx)
		i := slices.IndexFunc(volumes, func(name string) bool { return strings.HasPrefix(name, family+removing) })
		if err != nil || i < 0 {
			return volumes, err
		}
		if volumes[i] == family+removing+p.h.client() || time.Since(began) > removalLimit {
			if err := p.Remove(ctx, volumes[i]); err != nil {
				return nil, err
			}
			continue
		}
		if !told {
			p.h.emit(event.Event{Kind: event.Notice, Message: "waiting for another user's mctl, which is removing this image from the pool"})
		}
		told = true
		time.Sleep(200 * time.Millisecond)
	}
}

// BaseFamily returns the family of a volume that is a base.
func BaseFamily(volume string) (string, bool) {
	match := regexp.MustCompile(`^` + basePrefix + `([0-9a-f]{32})-[0-9a-f]{8}\.img$`).FindStringSubmatch(volume)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// RemoveBase deletes a base, unless it is in use.
//
// It announces itself and then looks for claims, while EnsureBase claims and
// then looks for announcements. Whatever their timing, one sees the other.
func (p Pool) RemoveBase(ctx context.Context, name string) (err error) {
	family, _ := BaseFamily(name)
	unlock, err := p.h.runtime.Lock(ctx, basePrefix+family)
	if err != nil {
		return err
	}
	defer unlock()
	announcement := basePrefix + family + removing + p.h.client()
	defer func() {
		brief, cancel := tasks.Cleanup(ctx, 5*time.Second)
		defer cancel()
		err = errors.Join(err, p.Remove(brief, announcement))
	}()
	ctx, cancel := context.WithTimeout(ctx, removalLimit)
	defer cancel()
	if err := p.EnsureFile(ctx, announcement); err != nil {
		return err
	}
	infos, err := p.h.AllVolumes(ctx)
	if err != nil {
		return err
	}
	for _, v := range infos {
		if v.Path() == p.Path(name) && len(v.Users) > 0 {
			return &engine.InUseError{Users: v.Users}
		}
	}
	if err := p.Remove(ctx, name+complete); err != nil {
		return err
	}
	return p.Remove(ctx, name)
}

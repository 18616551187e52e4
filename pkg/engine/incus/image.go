package incus

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/event"
	"mctl/pkg/image/ref"
	"mctl/pkg/model"
	"mctl/pkg/usage"
)

// digestProperty marks an image that mctl has uploaded, with the digest of the user's file.
const digestProperty = "mctl.digest"

// uploadDate is the creation date of every such image. One that a user has published from a machine
// inherits the property, and has another date.
const uploadDate = 1

// fetchedProperty marks an image that mctl has had Incus fetch, with that image's own fingerprint.
const fetchedProperty = "mctl.fetched"

// uploadedDigest returns nothing for an image that mctl has not uploaded.
func uploadedDigest(image api.Image) string {
	if image.Created.Unix() != uploadDate {
		return ""
	}
	return image.Properties[digestProperty]
}

// findImage takes incus:ALIAS or incus:REMOTE:ALIAS.
func (e *Engine) findImage(ctx context.Context, name string, kind model.Kind, offline bool) (string, error) {
	name = strings.TrimPrefix(name, ref.IncusPrefix)
	fingerprint := name // which may stand for an alias
	if remote, alias, elsewhere := strings.Cut(name, ":"); elsewhere {
		if offline {
			return "", fmt.Errorf("incus:%s would have to be fetched", name)
		}
		e.emit.Notice("having Incus fetch %s, unless it has the latest", name)
		var err error
		if fingerprint, err = e.fetch(ctx, remote, alias, kind); err != nil {
			return "", fmt.Errorf("fetching the image incus:%s: %w", name, err)
		}
	} else if alias, err := get[api.Alias](ctx, e, api.At("images", "aliases", name)); err == nil {
		fingerprint = alias.Target
	} else if !api.IsNotFound(err) {
		return "", err
	}
	image, err := get[api.Image](ctx, e, api.At("images", fingerprint))
	switch {
	case api.IsNotFound(err):
		return "", usage.Errorf("Incus has no image %q: `incus image list` shows those it has, and incus:REMOTE:ALIAS fetches one", name)
	case err != nil:
		return "", err
	case image.Type != instanceType(kind):
		other := map[string]string{"container": "container", "virtual-machine": "vm"}[image.Type]
		return "", usage.Errorf("the image incus:%s is for `kind: %s`: set that, or name another image", name, other)
	}
	return image.Fingerprint, nil
}

func checkImage(image model.Image) error {
	switch {
	case image.Box:
		return errors.New("it is a Vagrant box, and only cloud-init can give a guest Incus's agent: name a cloud image")
	case strings.HasPrefix(image.Source, "alpine/"):
		return errors.New("Incus's agent needs systemd: name one of Incus's own images, such as incus:images:alpine/edge/cloud")
	case image.Format != "qcow2":
		return errors.New("it is a raw disk: convert it with `qemu-img convert -O qcow2`")
	}
	return nil
}

// fetch has Incus download an image, unless it has that very one.
func (e *Engine) fetch(ctx context.Context, remoteName, alias string, kind model.Kind) (fingerprint string, _ error) {
	remote, err := e.target.FindRemote(remoteName)
	if err != nil {
		return "", usage.Wrap(err)
	}
	source := api.Source{Type: "image", Mode: "pull", Server: remote.Address, Protocol: remote.Protocol, Alias: alias, ImageType: instanceType(kind)}
	if source.Certificate, err = remote.Certificate(); err != nil {
		return "", err
	}
	before, err := get[[]string](ctx, e, api.At("images"))
	if err != nil {
		return "", err
	}
	var operation api.Operation
	var failure error // of the download, which is not repeated
	err = e.api.Do(ctx, "", func(ctx context.Context) (err error) {
		if operation, err = api.Begin(ctx, e.api, http.MethodPost, api.At("images"), struct {
			Source api.Source `json:"source"`
		}{source}); err != nil {
			return err
		}
		operation, failure = e.api.Wait(ctx, operation)
		return ctx.Err()
	})
	fingerprint = operation.Metadata.Fingerprint
	// If Incus has the image under an alias already, it fails at adding that alias once more.
	if _, own, has := strings.Cut(fmt.Sprint(failure), "Alias already exists: "); has && err == nil {
		found, err := get[api.Alias](ctx, e, api.At("images", "aliases", own))
		return found.Target, err
	}
	if err = cmp.Or(err, failure); err != nil || slices.ContainsFunc(before, func(address string) bool { return api.NameIn(address) == fingerprint }) {
		return fingerprint, err
	}
	// Incus never expires an image that was fetched on request, so `mctl image prune` has to know it.
	return fingerprint, e.api.Do(ctx, "", func(ctx context.Context) error {
		return api.Change(ctx, e.api, http.MethodPatch, api.At("images", fingerprint), struct {
			Properties api.Config `json:"properties"`
		}{api.Config{fetchedProperty: fingerprint}})
	})
}

func (l lab) EnsureImage(ctx context.Context, machine string, image engine.Image) (fingerprint string, err error) {
	if err := l.updateRecord(ctx, func(record *labRecord) {
		if record.Images == nil {
			record.Images = map[string]string{}
		}
		record.Images[image.Digest] = machine
	}); err != nil {
		return "", err
	}
	find := func(ctx context.Context) error {
		all, err := api.List[api.Image](ctx, l.e.api, api.At("images"))
		if i := slices.IndexFunc(all, func(i api.Image) bool { return uploadedDigest(i) == image.Digest }); i >= 0 {
			fingerprint = all[i].Fingerprint
		}
		return err
	}
	err = l.e.api.Do(ctx, "", func(ctx context.Context) error {
		if err := find(ctx); err != nil || fingerprint != "" {
			return err
		}
		// If another client has been quicker, Incus refuses the same image.
		failure := l.e.upload(ctx, image)
		if err := find(ctx); err != nil || fingerprint != "" {
			return err
		}
		return fmt.Errorf("uploading %s: %w", image.Label, cmp.Or(failure, errors.New("Incus does not list it")))
	})
	return fingerprint, err
}

func (e *Engine) upload(ctx context.Context, image engine.Image) error {
	disk, err := image.Open()
	if err != nil {
		return err
	}
	defer disk.Close()
	body, feed := io.Pipe()
	defer body.Close()
	form := multipart.NewWriter(feed)
	sent := &progress{e.emit, event.Event{Kind: event.Progress, Name: "uploading " + image.Label, Total: image.Size}}
	go func() {
		feed.CloseWithError(writeImage(form, e.architecture(), image.Digest, io.TeeReader(disk, sent)))
	}()
	operation, err := e.api.Upload(ctx, http.MethodPost, api.At("images"), form.FormDataContentType(), body)
	if err == nil {
		_, err = e.api.Wait(ctx, operation)
	}
	return err
}

// A progress tells how much has been written to it.
type progress struct {
	emit  event.Sink
	event event.Event
}

func (p *progress) Write(data []byte) (int, error) {
	p.event.Done += int64(len(data))
	p.emit(p.event)
	return len(data), nil
}

// writeImage writes a VM's image as Incus takes it. The same disk always gives the same bytes, and so one fingerprint.
func writeImage(form *multipart.Writer, architecture, digest string, disk io.Reader) error {
	metadata, _ := json.Marshal(struct { // JSON is YAML
		Architecture string     `json:"architecture"`
		Created      int        `json:"creation_date"`
		Properties   api.Config `json:"properties"`
	}{architecture, uploadDate, api.Config{digestProperty: digest, "description": "Uploaded by mctl"}})
	part, err := form.CreateFormFile("metadata", "metadata.tar")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(part)
	if err := archive.WriteHeader(&tar.Header{Name: "metadata.yaml", Mode: 0o644, Size: int64(len(metadata))}); err != nil {
		return err
	}
	if _, err := archive.Write(metadata); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	if part, err = form.CreateFormFile("rootfs.img", "disk.qcow2"); err != nil {
		return err
	}
	if _, err := io.Copy(part, disk); err != nil {
		return err
	}
	return form.Close()
}

// Images implements engine.Engine. It returns only those that mctl has uploaded, or has had
// fetched and nobody has given an alias.
func (e *Engine) Images(ctx context.Context) (copies []engine.ImageCopy, _ error) {
	images, err := list[api.Image](ctx, e, api.At("images"))
	if err != nil {
		return nil, err
	}
	users, err := e.imageUsers(ctx)
	for _, image := range images {
		full := uploadedDigest(image)
		if image.Properties[fetchedProperty] == image.Fingerprint && len(image.Aliases) == 0 {
			full = image.Fingerprint
		}
		if len(full) != len(image.Fingerprint) {
			continue
		}
		copies = append(copies, engine.ImageCopy{
			Digest: engine.ShortDigest(full), Storage: e.api.Project(), Name: image.Fingerprint, Size: image.Size, UsedBy: users[full],
			Remove: func(ctx context.Context) error {
				if users, err := e.imageUsers(ctx); err != nil || len(users[full]) > 0 {
					return cmp.Or(err, error(&engine.InUseError{Users: users[full]}))
				}
				return e.api.Do(ctx, "", func(ctx context.Context) error { return e.api.Delete(ctx, api.At("images", image.Fingerprint)) })
			},
		})
	}
	return copies, err
}

// imageUsers returns instances' names: by its digest for an uploaded image, and by its fingerprint for any.
func (e *Engine) imageUsers(ctx context.Context) (map[string][]string, error) {
	labs, err := e.labRecords(ctx)
	if err != nil {
		return nil, err
	}
	instances, err := e.instances(ctx)
	users := map[string][]string{}
	for _, i := range instances {
		base := i.Config["volatile.base_image"]
		users[base] = append(users[base], i.Name)
	}
	for _, record := range labs {
		for digest, machine := range record.Images {
			users[digest] = append(users[digest], instanceName(record.Label, machine))
		}
	}
	for _, names := range users {
		slices.Sort(names)
	}
	return users, err
}

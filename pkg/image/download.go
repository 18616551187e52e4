package image

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
)

// A remoteImage is an image on a server.
type remoteImage struct {
	from      address
	version   string
	published ref.Checksum
}

// A foundCatalog is what a URL gave in place of an image.
type foundCatalog struct{ data []byte }

func (foundCatalog) Error() string { return "it is JSON, not an image: check the address" }

func (j job) resolveURL(ctx context.Context) (Image, error) {
	from, err := parseAddress(j.Ref.Target)
	if err != nil {
		return Image{}, err
	}
	image, err := j.fetch(ctx, remoteImage{from: from})
	if catalog, ok := errors.AsType[foundCatalog](err); ok {
		return j.resolveCatalog(ctx, catalog.data, from)
	}
	return image, err
}

// fetchListed fetches a file that a catalog lists, and adds its URL to errors.
func (j job) fetchListed(ctx context.Context, o remoteImage) (Image, error) {
	if o.published.Algorithm == j.Pin.Algorithm && o.published != j.Pin {
		return Image{}, &checksumError{got: o.published.Hex, want: j.Pin}
	}
	image, err := j.fetch(ctx, o)
	if err != nil {
		return Image{}, fmt.Errorf("%s: %w", o.from, err)
	}
	return image, nil
}

// fetch downloads an image into the store, unless it is there, and records the request's name for it.
func (j job) fetch(ctx context.Context, o remoteImage) (Image, error) {
	key := "url-" + hashOf([]byte(o.from.String()))
	lock, err := j.lockWithNotice(ctx, key)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	image, err := j.findDownloaded(ctx, o)
	if errors.Is(err, errNotFound) {
		d := download{job: j, from: o.from, dir: j.path(downloadsDir, key), label: j.Ref.Label(), expected: cmp.Or(o.published, j.Pin)}
		if j.Ref.Kind != ref.Name {
			d.label = path.Base("/" + o.from.Path)
		}
		image, err = d.complete(ctx, o)
		if _, wrong := errors.AsType[*checksumError](err); wrong && d.resumed {
			image, err = d.complete(ctx, o) // the file may have changed between the pieces
		}
	}
	if err != nil {
		return Image{}, err
	}
	image.Version, image.origin = o.version, o.from.String()
	if err := j.recordName(image, j.Ref.Label(), func(*Name) {}); err != nil {
		image.Release()
		return Image{}, err
	}
	return image, nil
}

// findDownloaded looks for the remote image in the store, under any name.
func (j job) findDownloaded(ctx context.Context, o remoteImage) (Image, error) {
	strong := o.published.Algorithm == ref.SHA256 || o.published.Algorithm == ref.SHA512
	for _, n := range j.names() {
		same := o.version != "" && n.Version == o.version && n.Origin == o.from.String() && !j.Refresh
		if strong {
			same = n.sums().has(o.published)
		}
		if !same || !n.sums().has(j.Pin) {
			continue
		}
		if image, err := j.open(ctx, n); !errors.Is(err, errNotFound) {
			return image, err
		}
	}
	return Image{}, errNotFound
}

// complete downloads, verifies and stores the file. A partial download is kept for the next try,
// unless it fills the disk or is invalid.
func (d *download) complete(ctx context.Context, o remoteImage) (image Image, err error) {
	err = d.run(ctx)
	unfinished := err != nil
	if !unfinished {
		image, err = d.verifyAndStore(ctx, o)
	}
	info, statErr := os.Stat(d.part())
	resumable := (unfinished || ctx.Err() != nil) && !diskFull(err) && statErr == nil && info.Size() > 0
	if !resumable {
		_ = os.RemoveAll(d.dir) // prune removes anything that is left
	}
	return image, err
}

// verifyAndStore checks a finished download and moves it into the store.
func (d *download) verifyAndStore(ctx context.Context, o remoteImage) (Image, error) {
	file, now, err := openRegular(d.part())
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	content := io.NewSectionReader(file, 0, now.Size)
	if isCatalogFile(d.part()) {
		data, err := io.ReadAll(content)
		return Image{}, cmp.Or(err, error(foundCatalog{data}))
	}
	if o.version == "" {
		if err := d.checkUnversioned(); err != nil {
			return Image{}, err
		}
	}
	// "It is an HTML page" helps the user more than "its checksum is wrong", so it is checked first.
	format, virtualSize, invalid := inspect(ctx, content)
	if errors.Is(invalid, errWebPage) {
		return Image{}, invalid
	}
	found, err := hashFile(ctx, content, d.label, d.Emit, ref.SHA512, o.published.Algorithm)
	if err := cmp.Or(err, found.verify(d.Pin, o.published), invalid); err != nil {
		return Image{}, err
	}
	var image Image
	if format.isDisk() {
		image, err = d.ensure(ctx, found.digest(), func(dir string) (manifest, error) {
			return manifest{Kind: Cloud, Format: format, Size: now.Size, VirtualSize: virtualSize}, os.Rename(d.part(), filepath.Join(dir, diskFile))
		})
	} else {
		image, err = d.unpack(ctx, source{Path: d.part(), Stamp: now, Sums: found, Format: format}, d.label)
	}
	image.sha512 = found[ref.SHA512]
	return image, err
}

// The files of a download, in its folder.
const (
	partFile = "part"
	// validatorFile identifies the version of the file that is being downloaded: its checksum, or else the
	// server's ETag or Last-Modified. Without it a download cannot be resumed.
	validatorFile = "edition"
)

// A download writes a file into a folder, from where a later process can resume it.
type download struct {
	job
	from     address
	dir      string
	label    string
	expected ref.Checksum
	// resumed is set if the file was assembled from several responses.
	resumed bool
}

func (d *download) part() string { return filepath.Join(d.dir, partFile) }

func (d *download) run(ctx context.Context) error {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(d.part(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	out := &sparseWriter{file: file}
	if out.offset, err = file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if err := d.retry(ctx, d.from, func() (int64, error) {
		err := d.try(ctx, out)
		return out.offset, err
	}); err != nil {
		return err
	}
	return out.finish()
}

func (d *download) try(ctx context.Context, out *sparseWriter) error {
	recorded, _ := os.ReadFile(filepath.Join(d.dir, validatorFile))
	validator := string(recorded)
	verified := d.expected.Hex != ""
	header := http.Header{}
	if out.offset > 0 && validator != "" {
		header.Set("Range", fmt.Sprintf("bytes=%d-", out.offset))
		if !verified {
			header.Set("If-Range", validator)
		}
	}
	return d.web.get(ctx, d.from, header, verified, func(response *http.Response) error {
		var start, end int64
		body := bufio.NewReader(response.Body)
		total := response.ContentLength
		contentRange := response.Header.Get("Content-Range")
		switch code := response.StatusCode; {
		case code == http.StatusOK:
			// A captive portal's login page must not replace what was already downloaded.
			if head, err := body.Peek(512); err != nil && !errors.Is(err, io.EOF) {
				return err
			} else if out.offset > 0 && isWebPage(head) {
				return errWebPage
			}
			if err := d.restart(out, d.validatorOf(response)); err != nil {
				return err
			}
		case code == http.StatusRequestedRangeNotSatisfiable && contentRange == fmt.Sprintf("bytes */%d", out.offset):
			d.resumed = true
			return nil // the file is complete; only its verification was interrupted
		case code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable:
			// Not every server honors If-Range.
			_, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &start, &end, &total)
			if err != nil || start != out.offset || d.validatorOf(response) != validator {
				return errors.Join(d.restart(out, ""), temporaryError{error: errors.New("the download cannot go on where it stopped")})
			}
			d.resumed = true
		default:
			return responseError(response)
		}
		return d.receive(ctx, out, body, total)
	})
}

func (d *download) validatorOf(response *http.Response) string {
	if d.expected.Hex != "" {
		return d.expected.String()
	}
	if tag := response.Header.Get("ETag"); strings.HasPrefix(tag, `"`) { // a weak one does not guarantee the bytes
		return tag
	}
	return response.Header.Get("Last-Modified")
}

// restart empties the partial file before it writes the new validator, so that after a crash between
// the two, old bytes are not taken for new ones.
func (d *download) restart(out *sparseWriter, validator string) error {
	out.offset = 0
	d.resumed = false
	if err := out.finish(); err != nil {
		return err
	}
	return writeFile(filepath.Join(d.dir, validatorFile), []byte(validator))
}

func (d *download) receive(ctx context.Context, out *sparseWriter, body io.Reader, total int64) error {
	var reported time.Time
	report := func(total int64) {
		reported = time.Now()
		d.Emit(event.Event{Kind: event.Progress, Name: "downloading " + d.label, Done: out.offset, Total: max(total, 0)})
	}
	err := copyChunks(ctx, event.WriterFunc(func(p []byte) (int, error) {
		if time.Since(reported) >= progressInterval && out.offset != total {
			report(total)
		}
		return out.Write(p)
	}), body)
	if err == nil && out.offset < total {
		return temporaryError{error: errors.New("the server sent only a part")}
	}
	if err == nil && out.offset > 0 {
		report(out.offset)
	}
	return err
}

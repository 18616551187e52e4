package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
)

// The files of a download, in its folder.
const (
	partFile = "part"
	// editionFile says which edition of the file the part is of: its checksum, or
	// else the server's ETag or time. A part without one cannot be continued.
	editionFile = "edition"
)

// A download is a file on its way into a folder, where it outlasts the process.
type download struct {
	job
	from     address
	dir      string
	label    string
	expected ref.Checksum
	// resumed says that the file is pieced together from several answers.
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
	recorded, _ := os.ReadFile(filepath.Join(d.dir, editionFile))
	edition, verified, header := string(recorded), d.expected.Hex != "", http.Header{}
	if out.offset > 0 && edition != "" {
		header.Set("Range", fmt.Sprintf("bytes=%d-", out.offset))
		if !verified {
			header.Set("If-Range", edition)
		}
	}
	return d.web.get(ctx, d.from, header, verified, func(response *http.Response) error {
		var start, end int64
		body := bufio.NewReader(response.Body)
		total, contentRange := response.ContentLength, response.Header.Get("Content-Range")
		switch code := response.StatusCode; {
		case code == http.StatusOK:
			// A portal's login page must not take the place of what has arrived.
			if head, err := body.Peek(512); err != nil && !errors.Is(err, io.EOF) {
				return err
			} else if out.offset > 0 && isWebPage(head) {
				return errWebPage
			}
			if err := d.restart(out, d.editionOf(response)); err != nil {
				return err
			}
		case code == http.StatusRequestedRangeNotSatisfiable && contentRange == fmt.Sprintf("bytes */%d", out.offset):
			d.resumed = true
			return nil // only the checking was cut off
		case code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable:
			// Not every server heeds If-Range.
			_, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &start, &end, &total)
			if err != nil || start != out.offset || d.editionOf(response) != edition {
				return errors.Join(d.restart(out, ""), passing{error: errors.New("the download cannot go on where it stopped")})
			}
			d.resumed = true
		default:
			return refused(response)
		}
		return d.receive(ctx, out, body, total)
	})
}

func (d *download) editionOf(response *http.Response) string {
	if d.expected.Hex != "" {
		return d.expected.String()
	}
	if tag := response.Header.Get("ETag"); strings.HasPrefix(tag, `"`) { // a weak one does not guarantee the bytes
		return tag
	}
	return response.Header.Get("Last-Modified")
}

// restart empties the part before it names the new edition, so that a crash
// between the two cannot pass off old bytes as new.
func (d *download) restart(out *sparseWriter, edition string) error {
	out.offset, d.resumed = 0, false
	if err := out.finish(); err != nil {
		return err
	}
	return writeFile(filepath.Join(d.dir, editionFile), []byte(edition))
}

func (d *download) receive(ctx context.Context, out *sparseWriter, body io.Reader, total int64) error {
	var reported time.Time
	report := func(total int64) {
		reported = time.Now()
		d.Emit(event.Event{Kind: event.Progress, Name: "downloading " + d.label, Done: out.offset, Total: max(total, 0)})
	}
	err := copyChunks(ctx, writerFunc(func(p []byte) (int, error) {
		if time.Since(reported) >= progressInterval && out.offset != total {
			report(total)
		}
		return out.Write(p)
	}), body)
	if err == nil && out.offset < total {
		return passing{error: errors.New("the server sent only a part")}
	}
	if err == nil && out.offset > 0 {
		report(out.offset)
	}
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

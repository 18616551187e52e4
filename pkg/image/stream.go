package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"mctl/pkg/event"
)

const (
	chunkSize        = 256 << 10
	holeSize         = 32 << 10 // the shortest run of zeros that is left unwritten
	progressInterval = 100 * time.Millisecond
)

// copyChunks is io.Copy that ends with ctx.
func copyChunks(ctx context.Context, to io.Writer, from io.Reader) error {
	buf := make([]byte, chunkSize)
	for ctx.Err() == nil {
		n, readErr := from.Read(buf)
		if _, err := to.Write(buf[:n]); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
	return ctx.Err()
}

// A meter reports how much of a file has been read.
type meter struct {
	file     *io.SectionReader
	name     string
	emit     event.Sink
	done     int64
	reported time.Time
}

// reader returns the file, with its reads counted.
func (m *meter) reader() *io.SectionReader { return io.NewSectionReader(m, 0, m.file.Size()) }

func (m *meter) ReadAt(p []byte, offset int64) (int, error) {
	// The total is left to finish, so that it is reported once and on success.
	if m.done < m.file.Size() && time.Since(m.reported) >= progressInterval {
		m.report(m.done)
	}
	n, err := m.file.ReadAt(p, offset)
	m.done += int64(n)
	return n, err
}

func (m *meter) finish() { m.report(m.file.Size()) }

func (m *meter) report(done int64) {
	m.reported = time.Now()
	m.emit(event.Event{Kind: event.Progress, Name: m.name, Done: done, Total: m.file.Size()})
}

// A sparseWriter leaves holes for zeros, which are most of a raw disk.
type sparseWriter struct {
	file   *os.File
	offset int64
	zeros  [holeSize]byte
}

func (w *sparseWriter) Write(p []byte) (int, error) {
	written := 0
	for block := range slices.Chunk(p, holeSize) {
		if !bytes.Equal(block, w.zeros[:len(block)]) {
			if _, err := w.file.WriteAt(block, w.offset); err != nil {
				return written, err
			}
		}
		w.offset += int64(len(block))
		written += len(block)
	}
	return written, nil
}

// finish gives the file its last hole and makes it durable.
func (w *sparseWriter) finish() error {
	if err := w.file.Truncate(w.offset); err != nil {
		return err
	}
	return w.file.Sync()
}

func writeSparse(ctx context.Context, create func(string) (*os.File, error), path string, content io.Reader) error {
	file, err := create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sparse := &sparseWriter{file: file}
	if err := copyChunks(ctx, sparse, content); err != nil {
		return err
	}
	return sparse.finish()
}

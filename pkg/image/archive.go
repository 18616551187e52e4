package image

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// A visitor is given each regular file of an archive, under a clean local name.
type visitor func(name string, content io.Reader) error

// walkTar and walkZip visit the files of an archive. They refuse the whole
// archive for one link, device or path that leads outside.
func walkTar(ctx context.Context, stream io.Reader, visit visitor) error {
	archive := tar.NewReader(noEOFReader{stream})
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return archiveError(err)
		}
		mode := header.FileInfo().Mode()
		switch header.Typeflag {
		case tar.TypeXGlobalHeader:
			continue
		case tar.TypeLink:
			mode = fs.ModeSymlink
		}
		if err := visitEntry(ctx, header.Name, mode, archive, visit); err != nil {
			return err
		}
	}
}

func walkZip(ctx context.Context, file *io.SectionReader, visit visitor) error {
	archive, err := zip.NewReader(file, file.Size())
	if errors.Is(err, zip.ErrFormat) {
		return errCutOff // it starts like a zip, and the index at its end is missing
	}
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return archiveError(err)
	}
	for _, entry := range archive.File {
		content, err := entry.Open()
		if err != nil {
			return archiveError(err)
		}
		err = visitEntry(ctx, entry.Name, entry.Mode(), content, visit)
		content.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func visitEntry(ctx context.Context, name string, mode fs.FileMode, content io.Reader, visit visitor) error {
	clean, err := localName(name)
	switch {
	case err != nil:
		return err
	case mode.IsDir():
		return nil
	case mode&fs.ModeSymlink != 0:
		return fmt.Errorf("%q in the archive is a link, which a box may not hold: pack the file itself (tar --dereference --hard-dereference)", name)
	case !mode.IsRegular():
		return fmt.Errorf("%q in the archive is not a regular file, which a box may not hold: pack the box again without it", name)
	}
	content = archiveReader{content}
	if err := visit(clean, content); err != nil {
		return err
	}
	// The archive's reader would skip the rest of the file itself, but that cannot be cancelled.
	return copyChunks(ctx, io.Discard, content)
}

// noEOFReader turns EOF into an error. A tar ends with a marker, but archive/tar also accepts one that
// was truncated between two files.
type noEOFReader struct{ io.Reader }

func (r noEOFReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		if n > 0 {
			return n, nil
		}
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

// archiveReader rewords the errors from reading an archive, so that they can be told from errors in
// writing its contents.
type archiveReader struct{ io.Reader }

func (r archiveReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = archiveError(err)
	}
	return n, err
}

func archiveError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, xz.ErrBuf) {
		return errCutOff
	}
	if errors.Is(err, xz.ErrMemlimit) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return errWindow
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	return damaged(err)
}

// maxWindow bounds the history that a decompressor keeps in memory. It is the
// most that any preset of xz or zstd asks for.
const maxWindow = 128 << 20

var errWindow = errors.New("unpacking it would take more than 128 MiB of memory: unpack it yourself and name the result")

// decompress returns what a file holds, which for a plain tar is the file. Its
// checksum is verified by reading to the end.
func decompress(f format, file io.Reader) (io.ReadCloser, error) {
	stream := bufio.NewReaderSize(file, chunkSize)
	switch f {
	case formatGzip:
		member, err := gzip.NewReader(stream)
		return io.NopCloser(paddedGzip{stream, member}), err
	case formatXz:
		content, err := xz.NewReader(stream, maxWindow)
		return io.NopCloser(content), err
	case formatZstd:
		content, err := zstd.NewReader(stream, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return content.IOReadCloser(), nil
	}
	return io.NopCloser(stream), nil
}

// paddedGzip reads gzip members up to the first thing that is not one. bsdtar,
// which Vagrant packs with, adds zeros when it writes to a pipe.
type paddedGzip struct {
	stream *bufio.Reader
	member *gzip.Reader
}

func (g paddedGzip) Read(p []byte) (int, error) {
	g.member.Multistream(false)
	n, err := g.member.Read(p)
	if errors.Is(err, io.EOF) {
		if next, _ := g.stream.Peek(len(gzipMagic)); string(next) == gzipMagic {
			err = g.member.Reset(g.stream)
		}
	}
	return n, err
}

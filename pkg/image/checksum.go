package image

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"regexp"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
)

// quietHashSize is the size below which hashing is too quick to report.
const quietHashSize = 32 << 20

// sums are one file's digests, in hexadecimal by algorithm.
type sums map[string]string

func (s sums) digest() string { return s[ref.SHA256] }

func (s sums) has(want ref.Checksum) bool { return s[want.Algorithm] == want.Hex }

// hashFile computes SHA-256 and the given algorithms in one pass.
func hashFile(ctx context.Context, content *io.SectionReader, label string, emit event.Sink, algorithms ...string) (sums, error) {
	known := map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, ref.SHA256: sha256.New, "sha384": sha512.New384, ref.SHA512: sha512.New}
	hashes := map[string]hash.Hash{}
	var writers []io.Writer
	for _, algorithm := range append(algorithms, ref.SHA256) {
		if algorithm != "" && hashes[algorithm] == nil {
			hashes[algorithm] = known[algorithm]()
			writers = append(writers, hashes[algorithm])
		}
	}
	if content.Size() < quietHashSize {
		emit = event.Discard
	}
	progress := meter{file: content, name: "hashing " + label, emit: emit}
	if err := copyChunks(ctx, io.MultiWriter(writers...), progress.reader()); err != nil {
		return nil, err
	}
	progress.finish()
	result := sums{}
	for algorithm, h := range hashes {
		result[algorithm] = hex.EncodeToString(h.Sum(nil))
	}
	return result, nil
}

// A checksumError says that a file is not the one that was asked for.
type checksumError struct {
	got       string
	want      ref.Checksum
	published bool
}

func (e *checksumError) Error() string {
	whose, advice := "it is pinned to", "If the image was meant to change, update `checksum`."
	if e.published {
		whose, advice = "its publisher lists", "Try again later: a mirror may be in the middle of an update."
	}
	return fmt.Sprintf("its checksum is wrong:\n  %s %s\n  and the file has %s:%s\n  %s", whose, e.want, e.want.Algorithm, e.got, advice)
}

// IsOtherContent reports whether err says that an image is no longer the one that was pinned.
func IsOtherContent(err error) bool {
	wrong, is := errors.AsType[*checksumError](err)
	return is && !wrong.published
}

func (s sums) verify(pin, published ref.Checksum) error {
	for _, want := range []ref.Checksum{published, pin} {
		if !s.has(want) {
			return &checksumError{got: s[want.Algorithm], want: want, published: want != pin}
		}
	}
	return nil
}

// findChecksum returns what a publisher's checksum file lists for a file. It
// reads the lines of sha256sum and of its --tag, also within a PGP signature,
// and a file that holds nothing but one digest.
func findChecksum(list, file string) (ref.Checksum, bool) {
	if alone, ok := ref.ParseChecksum(list); ok {
		return alone, true
	}
	forms := regexp.MustCompile(`^(?:([[:xdigit:]]+) +\*?(.+)|\w+ ?\((.+)\) ?= (\w+))$`)
	var best ref.Checksum
	for line := range strings.Lines(list) {
		parts := forms.FindStringSubmatch(strings.TrimSpace(line))
		if parts == nil {
			continue
		}
		sum, ok := ref.ParseChecksum(parts[1] + parts[4])
		if ok && path.Base(parts[2]+parts[3]) == file && len(sum.Hex) > len(best.Hex) {
			best = sum
		}
	}
	return best, best.Hex != ""
}

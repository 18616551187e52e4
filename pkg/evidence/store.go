package evidence

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"mctl/pkg/state"
)

// fingerprintsFile has a Fingerprint on each line. Its name has the version of its format. It only grows, because
// the guests' logs and the runs' files keep a value that the environment no longer has.
func fingerprintsFile(dir state.Dir) string { return filepath.Join(dir.Path(), "masks-v1.jsonl") }

// Remembered returns the fingerprints of the secrets that a lab was ever given.
func Remembered(dir state.Dir) (all []Fingerprint, err error) {
	text, err := os.ReadFile(fingerprintsFile(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading which secrets to mask: %w", err)
	}
	for line := range bytes.Lines(text) {
		// A line is cut short only if mctl was killed before it used the secret.
		if f := (Fingerprint{}); json.Unmarshal(line, &f) == nil && f.Length > 0 {
			all = append(all, f)
		}
	}
	return all, nil
}

// Remember adds to those fingerprints. Call it before the lab is given the secrets.
func Remember(dir state.Dir, fingerprints []Fingerprint) error {
	old, err := Remembered(dir)
	if err != nil {
		return err
	}
	known := map[Fingerprint]bool{}
	for _, f := range old {
		known[f] = true
	}
	var lines []byte
	for _, f := range fingerprints {
		if !known[f] {
			known[f] = true
			line, _ := json.Marshal(f) // numbers and text cannot fail
			lines = append(append(lines, '\n'), line...)
		}
	}
	if lines == nil {
		return nil
	}
	file, err := os.OpenFile(fingerprintsFile(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_, err = file.Write(lines)
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("recording which secrets to mask: %w", err)
	}
	return nil
}

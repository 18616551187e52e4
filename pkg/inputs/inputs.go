// Package inputs makes digests of what an action reads, and explains how two lists of them differ.
package inputs

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/yaml11"
)

// Sources say where an action's inputs are. Paths are absolute, and one that does not exist is passed over.
type Sources struct {
	// Settings are digests. They go by how a message names them, such as "the image of web".
	Settings map[string]string
	// Named are the files and folders that the action is sure to read. Links are followed.
	Named []string
	// Sent are those that it copies as they are, with their modes, their links and their empty folders.
	Sent []string
	// Mounted are folders that a guest reads in place.
	Mounted []string
	// Synced are folders of which only some files are sent.
	Synced []Listing
	// Folders are those that it may read, and Patterns match further files from the lab's folder.
	Folders, Patterns []string
	// MayHoldOutputs says that nobody has listed the files, so that some may be what the run itself writes.
	MayHoldOutputs bool
}

// A Listing is some of the files in a folder, by their paths from it. A folder comes before what is in it.
type Listing struct {
	Root  string
	Names []string
}

// A Set is what was found at some Sources. It has digests, and no content. Its JSON form is a stored format.
type Set struct {
	Settings map[string]string `json:"settings"`
	// Files go by their labels.
	Files          map[string]File `json:"files"`
	MayHoldOutputs bool            `json:"guessed,omitempty"`
	// AsSent says that the set has links and empty folders. The second release did not list those.
	AsSent bool `json:"as_sent,omitempty"`
	// named has the labels of the files and folders that the action is sure to read.
	named []string
}

// A File is one among the inputs.
type File struct {
	Digest string `json:"digest"`
	// Stamp changes with any write to the file, so that an unchanged one need not be read again.
	Stamp uint64 `json:"stamp,omitempty"`
}

// Digest returns one of all the inputs.
func (s Set) Digest() string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		fmt.Fprintf(sum, "setting %q %s\n", name, s.Settings[name])
	}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		fmt.Fprintf(sum, "file %q %s\n", name, s.Files[name].Digest)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Digest returns one of a list of texts.
func Digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

// JSON returns settings as text. They must hold none of a user's variables, whose types JSON would blur.
func JSON[Settings any](settings Settings) string {
	text, _ := json.Marshal(settings) // settings have nothing that it refuses
	return string(text)
}

// DigestOfVars goes by the text that Ansible gets, in which 1 and 1.0 differ.
func DigestOfVars(vars model.Vars) string {
	text, _ := yaml11.Marshal(yaml11.Sorted(vars)) // the machinefile gives nothing that it refuses
	return Digest(string(text))
}

// Label returns what a path is called among the inputs of the lab in dir. It is the same in every
// checkout: the path from dir, or for a file outside it ".../" and its name.
func Label(dir, path string) string {
	if !filepath.IsAbs(path) {
		return path
	}
	relative, _ := filepath.Rel(dir, path)
	if filepath.IsLocal(relative) || filepath.Base(relative) == ".." {
		return relative
	}
	return ".../" + filepath.Base(path)
}

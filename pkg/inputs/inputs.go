// Package inputs makes digests of what an action reads, and explains how two lists of them differ.
package inputs

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/model"
	"mctl/pkg/yaml11"
)

// Sources say where an action's inputs are. Paths are absolute, and one that does not exist is passed over.
type Sources struct {
	// Settings are digests. They go by how a message names them, such as "the image of web".
	Settings map[string]string
	// Parts has digests of the parts of some settings, so that a message can say which has changed.
	Parts map[string]map[string]string
	// Named are the files and folders that the action is sure to read. Links are followed.
	Named []string
	// Sent are those that it copies as they are, with their modes, their links and their empty folders.
	Sent []string
	// Mounted are folders that a guest reads in place.
	Mounted []string
	// Synced are folders of which only some files are sent.
	Synced []Listing
	// Patterns match further files from the lab's folder.
	Patterns []string
}

// A Listing is some of the files in a folder, by their paths from it. A folder comes before what is in it.
type Listing struct {
	Root  string
	Names []string
}

// A Set is what was found at some Sources. It has digests, and no content. Its JSON form is a stored format.
type Set struct {
	// Format is zero in a set of the second release, whose files were guessed.
	Format   int                          `json:"format,omitempty"`
	Settings map[string]string            `json:"settings"`
	Parts    map[string]map[string]string `json:"parts,omitempty"`
	// Files go by their labels.
	Files map[string]File `json:"files"`
	// Trace is what the action was seen to read beside these, once it has run.
	Trace *Trace `json:"trace,omitempty"`
}

// Format is the version of a Set.
const Format = 2

// A File is one among the inputs.
type File struct {
	Digest string `json:"digest"`
	// Stamp changes with any write to the file, so that an unchanged one need not be read again.
	Stamp uint64 `json:"stamp,omitempty"`
	// Synced says that it counts only because it is in a synced folder.
	Synced bool `json:"synced,omitempty"`
}

// HasContentOf reports whether two files, folders or links exist, and differ at most in their modes.
func (f File) HasContentOf(other File) bool {
	content, _, exists := strings.Cut(f.Digest, " ")
	return exists && strings.HasPrefix(other.Digest, content+" ")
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
	if s.Trace != nil {
		fmt.Fprintln(sum, "trace", s.Trace.digest())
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

// PartsOfVars returns the digest of each variable.
func PartsOfVars(vars model.Vars) map[string]string {
	parts := map[string]string{}
	for name, value := range vars {
		parts[name] = DigestOfVars(model.Vars{name: value})
	}
	return parts
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// PartsOfJSON returns the digest of each field of a struct, under a name like that of its key in the machinefile.
func PartsOfJSON(object string) map[string]string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(object), &fields) // anything else has no parts
	parts := map[string]string{}
	for name, value := range fields {
		parts[strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2"))] = Digest(string(value))
	}
	return parts
}

// Add adds the other's sources.
func (s *Sources) Add(other Sources) {
	if s.Settings == nil {
		s.Settings = map[string]string{}
	}
	if s.Parts == nil {
		s.Parts = map[string]map[string]string{}
	}
	maps.Copy(s.Settings, other.Settings)
	maps.Copy(s.Parts, other.Parts)
	s.Named, s.Sent, s.Mounted = append(s.Named, other.Named...), append(s.Sent, other.Sent...), append(s.Mounted, other.Mounted...)
	s.Synced, s.Patterns = append(s.Synced, other.Synced...), append(s.Patterns, other.Patterns...)
}

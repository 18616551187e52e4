package incus

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
)

// The settings by which mctl knows its instances.
const (
	labKey     = "user.mctl.lab"
	slugKey    = "user.mctl.slug"
	machineKey = "user.mctl.machine"
	uuidKey    = "user.mctl.uuid"
)

// A labRecord is what Incus keeps of a lab as a whole, in a profile that no instance uses. Unlike an
// instance's settings, a profile can be read while members are offline. Its JSON form is a stored format.
type labRecord struct {
	Format int          `json:"format"`
	Label  engine.Label `json:"label"`
	// Machines are by the names of their instances.
	Machines map[string]listedMachine `json:"machines,omitempty"`
	// Networks are the lab's names for those that it has made, or begun to.
	Networks []string `json:"networks,omitempty"`
	// Images has, by digest, a machine for which an image was uploaded.
	Images map[string]string `json:"images,omitempty"`
}

type listedMachine struct {
	Name string `json:"name"`
	UUID string `json:"uuid"`
}

const (
	recordKey    = "user.mctl.record"
	recordFormat = 1
)

func profileName(labID string) string { return "mctl-" + labID }

func parseRecord(p api.Profile) (record labRecord, ours bool) {
	err := json.Unmarshal([]byte(p.Config[recordKey]), &record)
	return record, err == nil && p.Name == profileName(record.Label.ID)
}

// labRecords returns every lab's, by its id.
func (e *Engine) labRecords(ctx context.Context) (map[string]labRecord, error) {
	profiles, err := list[api.Profile](ctx, e, api.At("profiles"))
	records := map[string]labRecord{}
	for _, p := range profiles {
		if record, ours := parseRecord(p); ours {
			records[record.Label.ID] = record
		}
	}
	return records, err
}

// updateRecord stores the lab's present label, with a change to the rest of its record.
func (l lab) updateRecord(ctx context.Context, change func(*labRecord)) error {
	name := profileName(l.label.ID)
	fill := func(p *api.Profile) error {
		record, _ := parseRecord(*p)
		if record.Format > recordFormat {
			return fmt.Errorf("Incus's profile %s has format %d, and this mctl reads up to %d: upgrade mctl", name, record.Format, recordFormat)
		}
		record.Format, record.Label = recordFormat, l.label
		change(&record)
		text, _ := json.Marshal(record) // it holds only strings
		p.Description, p.Config[recordKey] = "mctl's record of "+l.label.Where(), string(text)
		return nil
	}
	return l.e.api.Do(ctx, "", func(ctx context.Context) error {
		if err := api.Update(ctx, l.e.api, api.At("profiles", name), fill); !api.IsNotFound(err) {
			return err
		}
		profile := api.Profile{Name: name, Config: api.Config{}}
		if err := fill(&profile); err != nil {
			return err
		}
		return api.Change(ctx, l.e.api, http.MethodPost, api.At("profiles"), profile)
	})
}

func (l lab) Relabel(ctx context.Context) error { return l.updateRecord(ctx, func(*labRecord) {}) }

// instanceName returns a valid hostname of at most 63 characters, as Incus wants it.
func instanceName(label engine.Label, machine string) string {
	return fmt.Sprintf("mctl-%s-%s-%s", label.Slug, label.ID, namePart(machine))
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// namePart returns a machine's name in up to 24 characters. A digest keeps apart those that had to be changed.
func namePart(machine string) string {
	part := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(machine), "-"), "-")
	if part == machine && len(part) <= 24 {
		return part
	}
	return part[:min(len(part), 14)] + "--" + digest(machine)[:8]
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}

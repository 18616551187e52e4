package engine

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestASnapshotOfFormatOneOpensWhole(t *testing.T) {
	text, err := os.ReadFile("../../testdata/snapshot-v1/description.json")
	if err != nil {
		t.Fatal(err)
	}
	all, err := ReadSnapshots(map[string]string{"mctl-f5e4d3c2b1a0": string(text)})
	if err != nil || len(all) != 1 {
		t.Fatalf("got %v, %v", all, err)
	}
	s := all[0]
	if s.Name != `clean & "ready"` || !s.Memory || !s.Pushed || !s.Taken.Equal(time.Date(2026, 3, 4, 5, 6, 7, 5e8, time.UTC)) {
		t.Errorf("got %+v", s)
	}
	var stored, kept struct{ Machine map[string]any }
	_, _ = json.Unmarshal(text, &stored), json.Unmarshal([]byte(s.Describe()), &kept)
	if kept.Machine["hostname"] != "www-1" || !reflect.DeepEqual(kept, stored) {
		t.Errorf("its record became %v", kept)
	}
}

func TestOtherSnapshotsAreNotOurs(t *testing.T) {
	ours := Snapshot{ID: "a"}.Describe()
	all, err := ReadSnapshots(map[string]string{"mctl-1": "", "mctl-2": "before the upgrade", "mctl-3": "{}", "mctl-b": `{"id": "b", "taken": 7}`, "copy": ours})
	if len(all) > 0 || err != nil {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestASnapshotOfANewerMctlIsRefused(t *testing.T) {
	_, err := ReadSnapshots(map[string]string{"mctl-a": `{"format": 2, "id": {"of": "another type"}}`})
	if err == nil || !strings.Contains(err.Error(), "has format 2, and this mctl reads up to 1: upgrade mctl") {
		t.Errorf("got %v", err)
	}
}

package saved

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/engine/enginetest"
	"mctl/pkg/plan/ipam"
	"mctl/pkg/usage"
)

// fixture returns a copy of a store of format 1. Its keys are left out, as no private key is committed.
func fixture(t *testing.T) (Store, Lab) {
	home := t.TempDir()
	s, err := Open(func(name string) string { return map[string]string{"MCTL_HOME": home}[name] })
	if err := errors.Join(err, os.CopyFS(home, os.DirFS("../../testdata/cache-v1"))); err != nil {
		t.Fatal(err)
	}
	all, err := s.List()
	if err != nil || len(all) != 1 {
		t.Fatalf("got %+v, %v", all, err)
	}
	return s, all[0]
}

func TestAStoreOfFormat1OpensWhole(t *testing.T) {
	s, c := fixture(t)
	stored, err := os.ReadFile(s.path(c.ID, manifestFile))
	written, _ := json.MarshalIndent(c, "", "  ")
	if err != nil || !c.Usable() || string(written) != strings.TrimSpace(string(stored)) {
		t.Errorf("read as %s, %v, %v", written, c.Damage, err)
	}
	if node := (ipam.Layout{Machines: c.Machines}).Machine("node1"); !c.Networks[0].CIDR.Contains(node.IP) || c.Last().Step != "base" || c.Digests[c.ID] == "" {
		t.Errorf("got %+v", c)
	}
}

func TestACheckpointOfANewerFormatIsLeftAlone(t *testing.T) {
	s, c := fixture(t)
	if err := os.WriteFile(s.path(c.ID, manifestFile), []byte(`{"format": 2, "layers": "of another kind"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	pruned, err := s.Collect(t.Context(), enginetest.NewMemory(t), true)
	left, _ := filepath.Glob(s.path(c.ID, "*"))
	if c = s.read(c.ID); err != nil || len(pruned) > 0 || len(left) != 3 || c.Usable() || c.Damage != nil {
		t.Errorf("got %+v, %v, with %v left, read as %+v", pruned, err, left, c)
	}
}

func TestOfTwoThatSaveOneKeyOnlyTheFirstBegins(t *testing.T) {
	s, c := fixture(t)
	begins := func(passOver []string) bool {
		c.ID = s.newID("", len(c.ID))
		lock, err := s.begin(t.Context(), c, passOver)
		if err != nil {
			t.Fatal(err)
		}
		if lock != nil {
			t.Cleanup(func() { _ = lock.Close() })
		}
		return lock != nil
	}
	old := []string{c.ID}
	if begins(nil) {
		t.Error("it begins although there is a complete one")
	}
	if !begins(old) {
		t.Error("it does not begin beside one that it cannot use")
	}
	if begins(old) {
		t.Error("it begins while another is being saved")
	}
}

func TestABadSizeIsTheRequestsFault(t *testing.T) {
	_, err := Open(func(name string) string {
		return map[string]string{"HOME": "/home/me", "MCTL_CACHE_SIZE": "lots"}[name]
	})
	if !errors.As(err, new(usage.Error)) || !strings.Contains(err.Error(), "MCTL_CACHE_SIZE: expected a size") {
		t.Errorf("got %v", err)
	}
}

func TestATemplateOfFormat1OpensWholeAndIsNoCheckpoint(t *testing.T) {
	s := Store{root: "../../testdata/template-v1/checkpoints"}
	all, err := s.all()
	if err != nil || len(all) != 1 {
		t.Fatalf("got %+v, %v", all, err)
	}
	template := all[0]
	stored, err := os.ReadFile(s.path(template.ID, manifestFile))
	written, _ := json.MarshalIndent(template, "", "  ")
	if err != nil || !template.Usable() || !template.IsTemplate() || string(written) != string(stored) {
		t.Errorf("read as %s, %v, %v", written, template.Damage, err)
	}
	if checkpoints, err := s.Checkpoints(); err != nil || len(checkpoints) > 0 {
		t.Errorf("it is listed as %+v, %v", checkpoints, err)
	}
}

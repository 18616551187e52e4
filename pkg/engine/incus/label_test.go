package incus

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
)

func TestEveryMachineGetsAValidNameOfItsOwn(t *testing.T) {
	label, long := engine.Label{ID: "0123456789ab", Slug: strings.Repeat("s", 20)}, strings.Repeat("x", 60)
	seen := map[string]bool{}
	for _, machine := range []string{"web", "Web", "web_1", "web-1", "web--1", "_", long + "1", long + "2", long[:24]} {
		name := instanceName(label, machine)
		if !regexp.MustCompile(`^[a-z][a-z0-9-]{0,61}[a-z0-9]$`).MatchString(name) || seen[name] {
			t.Errorf("%s is called %s", machine, name)
		}
		seen[name] = true
	}
}

func TestTheFirstFormatOfALabsRecordIsReadWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/record-1.json")
	if err != nil {
		t.Fatal(err)
	}
	record, ours := parseRecord(api.Profile{Name: "mctl-0123456789ab", Config: api.Config{"user.mctl.record": string(stored)}})
	again, _ := json.Marshal(record)
	// Seen was always empty on Incus, and is no longer written.
	if !ours || string(again) != strings.Replace(strings.TrimSpace(string(stored)), `"Seen":"",`, "", 1) {
		t.Errorf("it was read as %s", again)
	}
	for name, m := range record.Machines {
		if now := instanceName(record.Label, m.Name); now != name {
			t.Errorf("the instance %s would now be looked for as %s", name, now)
		}
	}
}

func TestAURIHasOneSpelling(t *testing.T) {
	for given, want := range map[string]string{
		"incus://": "incus:///?project=file", "incus:///": "incus:///?project=file", "incus://lab/": "incus://lab?project=file",
		"incus://lab?project=own": "incus://lab?project=own",
		"incus:lab":               "", "incus://10.0.0.1:8443": "", "incus://lab/team": "", "incus://lab?pool=x": "",
	} {
		if got, err := CleanURI(given, "file"); (err != nil) != (want == "") || (err == nil && got != want) {
			t.Errorf("%s: got %s, %v, want %q", given, got, err, want)
		}
	}
}

package doctor

import (
	"os"
	"slices"
	"testing"

	"mctl/pkg/engine/enginetest"
	"mctl/pkg/lab"
	"mctl/pkg/model"
)

func TestAShortcomingIsAProblemOnlyForALabThatItStops(t *testing.T) {
	const file = "machines: {web: {image: debian/13, memory: 4GiB}}\n"
	for name, c := range map[string]struct {
		machinefile string
		free        model.Size
		check       string
		want        Verdict
	}{
		"enough memory":               {file, 8 * model.GiB, "memory", OK},
		"too little for the lab":      {file, model.GiB, "memory", Problem},
		"little, and no lab":          {"", model.MiB, "memory", Warning},
		"a broken machinefile":        {"machines: [", 8 * model.GiB, "machinefile", Problem},
		"the backend beside that one": {"machines: [", 8 * model.GiB, "backend", OK},
		"no Ansible, and no play":     {file, 8 * model.GiB, "Ansible", Warning},
		"no ssh":                      {file, 8 * model.GiB, "ssh", Problem},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", t.TempDir())
			dir, memory := t.TempDir(), enginetest.NewMemory(t)
			memory.Free = c.free
			if c.machinefile != "" {
				if err := os.WriteFile(dir+"/machinefile.yaml", []byte(c.machinefile), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			findings, err := Examine(t.Context(), lab.Options{Dir: dir, Engines: memory.Connector(), Environ: []string{"HOME=" + dir, "MCTL_RUNTIME_DIR=" + dir + "/run"}})
			if err != nil || !slices.ContainsFunc(findings, func(f Finding) bool { return f.Check == c.check && f.Verdict == c.want }) {
				t.Errorf("got %+v, %v; want %s for %s", findings, err, c.want, c.check)
			}
		})
	}
}

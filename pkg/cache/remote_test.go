package cache

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/share"
)

func TestALocationWritesOnlyWhatAGuestCouldInASharedFolder(t *testing.T) {
	home := t.TempDir()
	dir := home + "/lab"
	if err := errors.Join(os.MkdirAll(dir+"/roles", 0o700), os.Symlink(home, dir+"/out"), os.Symlink("roles", dir+"/alias")); err != nil {
		t.Fatal(err)
	}
	folders := share.Lab{File: &machinefile.Lab{Dir: dir}, Named: func() share.Named { return share.Named{Playbooks: []string{dir + "/site.yml"}} }}
	c := Chain{request: Request{
		Reader:    inputs.NewReader(inputs.Roots{Lab: dir, Home: home, State: dir + "/.mctl"}, nil, ""),
		Locations: Locations{Guard: folders.Guard},
	}}
	file := inputs.Output{After: inputs.Version{Kind: inputs.Plain, Mode: 0o600}}
	link := func(target string) inputs.Output {
		return inputs.Output{After: inputs.Version{Kind: inputs.Link, Content: target}}
	}
	const outside, runs = "outside the lab's folder", "this host may run"
	for _, test := range []struct {
		outputs inputs.Outputs
		want    string
	}{
		{inputs.Outputs{"kubeconfig": file, "certs/new/ca.pem": file, "current": link("certs/new")}, ""},
		{inputs.Outputs{"../beside": file}, outside},
		{inputs.Outputs{"data/built": {After: file.After, Shared: true}}, ""},
		{inputs.Outputs{"../data/built": {After: file.After, Shared: true}}, outside},
		{inputs.Outputs{home + "/absolute": file}, outside},
		{inputs.Outputs{"~/.profile": file}, outside},
		{inputs.Outputs{"$state/lab.json": file}, outside},
		{inputs.Outputs{"a/../../beside": file}, outside},
		{inputs.Outputs{"out/deep/file": file}, outside},
		{inputs.Outputs{"a": link("roles"), "a/main.yml": file}, outside},
		{inputs.Outputs{"site.yml": file}, runs},
		{inputs.Outputs{"site.yml": {}}, runs},
		{inputs.Outputs{"alias/base/tasks/main.yml": file}, runs},
		{inputs.Outputs{".git/hooks/pre-commit": file}, runs},
		{inputs.Outputs{".mctl/lab.json": file}, runs},
		{inputs.Outputs{"key": link("../.ssh/id_ed25519")}, runs},
		{inputs.Outputs{"tool": {After: inputs.Version{Kind: inputs.Plain, Mode: fs.ModeSetuid | 0o755}}}, runs},
	} {
		if got := c.whyItStays(t.Context(), &records{Layers: []record{{Outputs: test.outputs}}}); (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%v: got %q, want %q", test.outputs, got, test.want)
		}
	}
}

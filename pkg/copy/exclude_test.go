package copy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/machinefile"
)

func TestExcludeMeansWhatItDoesToRsync(t *testing.T) {
	t.Parallel()
	dir := plant(t, t.TempDir(), "a=", "a.log=", "b/a/x=", "b/c/a.log=", "b/c/d/e=", "ab/c=", "c/b/c=", ".x/y=", "[a]=", `q\r=`, "B=")
	for _, patterns := range []string{
		"a", "a/", "/a", "*.log", "/*.log", "b/c", "/b/c", "b/*/a.log", "b/**/e", "**/a", "b/**", "b/***", "?", "[ab]", "[!a]", `\[a]`, "[[:upper:]]",
		".*", "*/", "c/*", "/**/c", `q\r`, "[", "+ a.log,*.log", "+ /b/,+ /b/c/***,*", "- a,+ a",
	} {
		folder, mirror := machinefile.Sync{From: dir, Exclude: strings.Split(patterns, ",")}, t.TempDir()
		args := []string{"--recursive", dir + "/", mirror}
		for _, pattern := range folder.Exclude {
			args = append(args, "--exclude="+pattern)
		}
		check(t, exec.Command("rsync", args...).Run())
		want, err := SyncedNames(machinefile.Sync{From: mirror})
		check(t, err)
		got, err := SyncedNames(folder)
		check(t, err)
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s leaves %q, and with rsync %q", patterns, got, want)
		}
	}
}

package copy

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"mctl/pkg/ssh/sshtest"
)

func newGuest(t *testing.T) (*sshtest.Server, Guest) {
	server := sshtest.New(t)
	return server, Guest{Client: server.Client(), User: "tester"}
}

func TestASourceArrivesInTheSamePlaceBothWays(t *testing.T) {
	t.Parallel()
	sources := []string{"f=new", "d/x=1", "ln->f", "-rf=dash"}
	for _, c := range []struct {
		name, source, to string
		before, after    []string
	}{
		{"a new name", "f", "a/b/g", nil, []string{"a/b/g=new"}},
		{"over a file", "f", "g", []string{"g=older"}, []string{"g=new"}},
		{"over a link", "f", "g", []string{"g->h", "h=kept"}, []string{"g=new", "h=kept"}},
		{"a folder", "f", "in", []string{"in/"}, []string{"in/f=new"}},
		{"a link to a folder", "f", "to", []string{"in/", "to->in"}, []string{"in/f=new", "to->in"}},
		{"a slash", "f", "in/", nil, []string{"in/f=new"}},
		{"a folder renamed", "d", "e", nil, []string{"e/x=1"}},
		{"a folder merged", "d/", "in", []string{"in/d/y=2"}, []string{"in/d/x=1", "in/d/y=2"}},
		{"contents", "d/.", "in", []string{"in/y=2"}, []string{"in/x=1", "in/y=2"}},
		{"a link as the source", "ln", "./", nil, []string{"ln=new"}},
		{"dashes", "-rf", "-x", nil, []string{"-x=dash"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			server, g := newGuest(t)
			plant(t, server.Home, c.before...)
			check(t, g.Upload(t.Context(), []string{plant(t, t.TempDir(), sources...) + "/" + c.source}, c.to))
			holds(t, server.Home, c.after...)

			check(t, os.RemoveAll(server.Home))
			plant(t, server.Home, sources...)
			here := plant(t, t.TempDir(), c.before...)
			check(t, g.Download(t.Context(), "~/"+c.source, here+"/"+c.to))
			holds(t, here, c.after...)
		})
	}
}

func TestAFolderSurvivesTheRoundTripWithoutMctlState(t *testing.T) {
	t.Parallel()
	_, g := newGuest(t)
	g.Privileged = true
	content := []string{"run*=#!", "empty/", "out->/nowhere", "sub/up->../run", "a\nb\\n=odd", strings.Repeat("é", 120) + "=long", "big=" + strings.Repeat("x", 5<<20)}
	source := plant(t, plant(t, t.TempDir()+"/"+awkward, content...), ".mctl/key=secret", "sub/.mctl/key=secret")
	modes := map[string]fs.FileMode{"": 0o750, "big": 0o600, "run": 0o777, "empty": 0o555}
	for name, want := range modes {
		check(t, os.Chmod(source+"/"+name, want))
	}
	back := t.TempDir()
	check(t, g.Upload(t.Context(), []string{source}, awkward+"/"))
	check(t, g.Download(t.Context(), awkward+"/"+awkward, back))
	holds(t, back+"/"+awkward, content...)
	for name, want := range modes {
		if got := mode(t, back+"/"+awkward+"/"+name); got != want {
			t.Errorf("%q has mode %o, want %o", name, got, want)
		}
	}
}

func TestAnUploadLeavesTheGuestsOwnFoldersAsTheyAre(t *testing.T) {
	t.Parallel()
	server, g := newGuest(t)
	plant(t, server.Home, "root/usr/lib/", "root/lib->usr/lib", "root/etc/")
	check(t, os.Chmod(server.Home+"/root/etc", 0o711))
	here := plant(t, t.TempDir(), "lib/a=1", "etc/b=2")
	check(t, g.Upload(t.Context(), []string{here + "/lib", here + "/etc"}, "root"))
	holds(t, server.Home+"/root", "usr/lib/a=1", "lib->usr/lib", "etc/b=2")
	if got := mode(t, server.Home+"/root/etc"); got != 0o711 {
		t.Errorf("etc has mode %o", got)
	}
}

func TestAFailedUploadSaysWhy(t *testing.T) {
	t.Parallel()
	server, g := newGuest(t)
	big := []string{plant(t, t.TempDir(), "big="+strings.Repeat("x", 8<<20)) + "/big"}
	failsWith(t, g.Upload(t.Context(), []string{big[0] + "ger"}, "x"), "bigger: no such file")
	server.Program("tar", "echo tar: No space left on device >&2; exit 2")
	failsWith(t, g.Upload(t.Context(), big, "x"), "No space left")
	server.Program("sudo", "echo sudo: a password is required >&2; exit 1")
	g.Privileged = true
	failsWith(t, g.Upload(t.Context(), big, "x"), "a password is required")
}

func TestADownloadKeepsHardLinksAndSkipsPipes(t *testing.T) {
	t.Parallel()
	_, g := newGuest(t)
	_, err := g.Client.Output(t.Context(), "printf 1 >a && ln a b && mkfifo pipe", "")
	check(t, err)
	here := t.TempDir()
	check(t, g.Download(t.Context(), "", here))
	holds(t, here, "a=1", "b=1")
}

func TestACopyDoesNotReplaceAPipe(t *testing.T) {
	t.Parallel()
	server, g := newGuest(t)
	pipe := plant(t, server.Home, "f=1") + "/pipe"
	check(t, syscall.Mkfifo(pipe, 0o600))
	failsWith(t, g.Upload(t.Context(), []string{server.Home + "/f"}, "pipe"), "a device or a pipe")
	failsWith(t, g.Download(t.Context(), "f", pipe), "a device or a pipe")
}

func TestAFailedDownloadChangesNothing(t *testing.T) {
	t.Parallel()
	server, g := newGuest(t)
	plant(t, server.Home, "f="+strings.Repeat("x", 50_000), "d/a=new", "d/sub/b=new")
	before := []string{"f=old", "d/a=old", "d/sub->../elsewhere", "elsewhere/"}
	here := plant(t, t.TempDir(), before...)
	failsWith(t, g.Download(t.Context(), "missing", here+"/f"), "No such file")
	failsWith(t, g.Download(t.Context(), "d", here), "is in the way")
	server.Program("tar", `/bin/tar "$@" 2>/dev/null | head -c 20000`)
	failsWith(t, g.Download(t.Context(), "f", here+"/f"), "ends too soon")
	server.Program("tar", "yes Welcome")
	failsWith(t, g.Download(t.Context(), "f", here+"/f"), "login scripts")
	holds(t, here, before...)
}

func TestADownloadRefusesEntriesOutsideWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	top := tar.Header{Typeflag: tar.TypeDir, Name: "./"}
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name} }
	for name, entries := range map[string]func(outside string) []tar.Header{
		"upward":        func(string) []tar.Header { return []tar.Header{top, file("../../kept")} },
		"absolute":      func(outside string) []tar.Header { return []tar.Header{top, file(outside + "/kept")} },
		"a second file": func(string) []tar.Header { return []tar.Header{file("d"), file("other")} },
		"behind a link": func(outside string) []tar.Header {
			return []tar.Header{top, {Typeflag: tar.TypeSymlink, Name: "ln", Linkname: outside}, file("ln/kept")}
		},
		"a folder and a link": func(outside string) []tar.Header {
			return []tar.Header{top, {Typeflag: tar.TypeDir, Name: "ln"}, {Typeflag: tar.TypeSymlink, Name: "ln", Linkname: outside}}
		},
		"a hard link": func(outside string) []tar.Header {
			return []tar.Header{top, {Typeflag: tar.TypeLink, Name: "ln", Linkname: outside + "/kept"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, g := newGuest(t)
			outside := plant(t, t.TempDir(), "kept=1", "in/")
			var archive bytes.Buffer
			writer := tar.NewWriter(&archive)
			for _, header := range entries(outside) {
				check(t, writer.WriteHeader(&header))
			}
			check(t, writer.Close())
			check(t, os.WriteFile(server.Home+"/archive", archive.Bytes(), 0o600))
			server.Program("tar", "cat archive")
			failsWith(t, g.Download(t.Context(), "d", outside+"/in"), "nothing was copied")
			holds(t, outside, "kept=1", "in/")
		})
	}
}

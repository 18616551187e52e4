package guesttest

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
)

// runOn runs a command as the server does, and returns all that it printed with its status.
func runOn(t *testing.T, roots *Roots, f Files, line string) string {
	t.Helper()
	var output strings.Builder
	s := Server{Files: f, Roots: roots, Do: func(_ string, work func()) error { work(); return nil }}
	status, err := s.run(t.Context(), line, strings.NewReader(""), &output, &output)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(output.String(), status)
}

func TestAFileKeepsItsInodeWhileOthersChangeFromOutside(t *testing.T) {
	roots, f := NewRoots(t), Files{}
	first := runOn(t, roots, f, "mkdir d; touch kept gone d/gone changed; stat -c '%i %z' kept")
	maps.DeleteFunc(f, func(name, _ string) bool {
		return strings.HasPrefix(name, "/home/d") || strings.HasPrefix(name, "/home/gone")
	})
	f.Write("/home/changed", "new\n")
	if got := runOn(t, roots, f, "ls; cat changed; stat -c '%i %z' kept"); got != "changed\nkept\nnew\n"+first {
		t.Errorf("got %q after %q", got, first)
	}
}

func TestACommandsFilesStayForTheNextAndGoWithACopy(t *testing.T) {
	f := Files{"/etc/hostname": "web\n", "/etc/old": ""}
	runOn(t, NewRoots(t), f, `mkdir /srv/a; hostname >/srv/a/b; printf '\377' >c; ln -s /etc /d; touch -d @5 c; chmod 0 c; chmod 500 /srv/a; sudo -n rm /etc/old`)
	want := map[string]string{"/srv/a": "dr-x------ ", "/srv/a/b": "-rw-r--r-- web\n", "/home/c": "---------- \xff", "/d": "Lrwxrwxrwx /etc"}
	copied := Files{"/etc/old": ""}
	if err := json.Unmarshal(f.Changes(copied), &copied); err != nil || !maps.Equal(copied, f) {
		t.Fatalf("got %q, %v", copied, err)
	}
	if got := runOn(t, NewRoots(t), copied, "stat -c %Y c; cat /srv/a/b; test -e /d/old"); got != "5\nweb\n1" {
		t.Errorf("got %q", got)
	}
	if got := copied.Describe(); !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestACommandNeitherSeesNorChangesTheHostsFiles(t *testing.T) {
	mine := t.TempDir() + "/mine"
	if err := os.WriteFile(mine, []byte("host"), 0o600); err != nil {
		t.Fatal(err)
	}
	f := Files{}
	got := runOn(t, NewRoots(t), f, fmt.Sprintf(`test -e %[1]s || echo absent; test -w /usr/bin || echo read-only; mkdir -p $(dirname %[1]s); echo guest >%[1]s`, mine))
	if content, _ := os.ReadFile(mine); got != "absent\nread-only\n0" || string(content) != "host" || f[mine] != "guest\n" {
		t.Errorf("got %q, with %q on the host and %q in the guest", got, content, f[mine])
	}
}

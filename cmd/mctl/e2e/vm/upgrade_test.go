//go:build realvm

package vm

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// releases are the commits whose labs this mctl has to carry on with.
var releases = []string{"c68625b", "129bc74"}

var buildingRelease sync.Mutex

// release returns a function that runs a command line with the mctl of a commit, and returns its output.
func (l *lab) release(commit string) func(line string) string {
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	binary := filepath.Join(scratch, "bin", "mctl-"+commit)
	sh(l.t, "sh", "-ec", `[ ! -e "$3" ] || exit 0; git -C ../../../.. archive "$1" | tar -x -C "$2"; go build -C "$2" -buildvcs=false -o "$3" ./cmd/mctl`,
		"sh", commit, l.t.TempDir(), binary)
	return func(line string) string {
		return l.startProgram(l.program(binary, words(line)...)).exits(0).stdout.String()
	}
}

func TestALabOfEachReleaseCarriesOn(t *testing.T) {
	eachBackend(t, nil, []backend{system, unprivileged}, keepingItsSubnets(func(t *testing.T, b backend) {
		for _, commit := range releases {
			t.Run(commit, func(t *testing.T) { checkLabCarriesOn(t, b, commit) })
		}
	}))
}

func checkLabCarriesOn(t *testing.T, b backend, commit string) {
	l := newLab(t, b, lean+`
networks: {back: {}}
machines:
  box: {networks: back}
  other: {networks: back}
provision:
  - {name: base, shell: "cat /proc/sys/kernel/random/uuid >>/var/tmp/steps"}
`).withOwnCache()
	old, hasCache := l.release(commit), commit != releases[0]
	if b == system && !hasCache {
		l.edit("other: {", `other: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 20m, `)
	}
	if hasCache {
		l.edit("box: {", "box: {sync: {from: share, to: /share, type: shared}, ")
		l.edit("name: base", "name: base, cache: true")
		l.write("share/note", "the host's\n")
		old("up")
		old("destroy -f")
	}
	old("up")
	old("snapshot save first")
	const facts = "sudo cat /var/tmp/steps /etc/machine-id /etc/ssh/*.pub /sys/block/vda/size"
	before := map[string]string{"box": l.ssh("box", facts), "other": l.ssh("other", facts)}
	lines := []string{"up", "reload", "snapshot restore first"}
	if hasCache {
		contains(t, l.volumes(), "mctl-cache-")
		l.ssh("box", "echo guest >/share/note")
		lines = append(lines, "cache prune --all", "reload")
	}
	old("suspend other")
	checkKeepsFields(t, "status", jsonOf(t, old("status --json")), jsonOf(t, l.run("status", "--json")))

	for _, line := range lines {
		l.run(words(line)...)
		for name, want := range before {
			equal(t, name+" after "+line, l.ssh(name, facts), want)
			equal(t, "what status notes of "+name, strings.Join(l.status()[name].Notes, ", "), "")
		}
	}
	lacks(t, l.run("status", "--json"), `"changes"`)
	l.ssh("box", "ping -c1 -W10 other")
	if hasCache {
		equal(t, "the shared file", l.read("share/note")+l.ssh("box", "cat /share/note"), "guest\nguest")
	}
}

func jsonOf(t *testing.T, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// checkKeepsFields fails unless a JSON value has every field of an older one, with the same value.
func checkKeepsFields(t *testing.T, path string, old, now any) {
	t.Helper()
	switch old := old.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range old {
			checkKeepsFields(t, path+"."+name, value, fields[name])
		}
	case []any:
		items, _ := now.([]any)
		equal(t, "the length of "+path, len(items), len(old))
		for i := range min(len(items), len(old)) {
			checkKeepsFields(t, path+"[]", old[i], items[i])
		}
	default:
		equal(t, path, now, old)
	}
}

// lastManual returns a page of the last release's manual.
func lastManual(t *testing.T, page string) string {
	return sh(t, "git", "show", releases[len(releases)-1]+":"+page)
}

func TestTheLastReleasesTutorialStillWorks(t *testing.T) {
	onlyInSoak(t)
	equal(t, "the scripts that were run", followTutorial(t, lastManual(t, "docs/tutorial.md")), 9)
}

func TestTheLastReleasesCommandsFlagsAndMachinefilesStillExist(t *testing.T) {
	onlyInSoak(t)
	l := newLab(t, system, "")
	sections, flag := strings.Split(lastManual(t, "docs/commands.md"), "\n## mctl "), regexp.MustCompile("(?m)^\\| `((?:-\\w, )?--[\\w-]+)")
	for _, section := range sections[1:] {
		command, _, _ := strings.Cut(section, "\n")
		help := l.says(0, words("help "+command), "mctl "+command)
		for _, match := range flag.FindAllStringSubmatch(sections[0]+section, -1) {
			contains(t, help, match[1])
		}
	}
	files, block, otherFile := 0, regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```$"), regexp.MustCompile(`\A# \S+\.ya?ml\n`)
	for page := range strings.FieldsSeq(sh(t, "git", "ls-tree", "-r", "--full-tree", "--name-only", releases[len(releases)-1], "README.md", "docs")) {
		var texts []string
		if filepath.Base(page) == "machinefile.yaml" {
			texts = append(texts, lastManual(t, page))
		}
		for _, match := range block.FindAllStringSubmatch(lastManual(t, page), -1) {
			if name := otherFile.FindString(match[1]); name == "" || strings.Contains(name, "machinefile") {
				texts = append(texts, match[1])
			}
		}
		for _, text := range texts {
			base := "defaults: {image: debian/13}\n" // which an excerpt may leave out, as it may the machines
			if !strings.Contains("\n"+text, "\nmachines:") {
				base += "machines: {web: , db: }\n"
			}
			l.write("machinefile.yaml", base)
			l.write("machinefile.local.yaml", text)
			l.run("config")
			files++
		}
	}
	if len(sections) < 40 || files < 20 {
		t.Errorf("the manual has only %d commands and %d machinefiles", len(sections)-1, files)
	}
}

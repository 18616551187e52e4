package lab

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/state"
	"mctl/pkg/testenv"
)

func (b *bench) read(name string) string {
	text, err := os.ReadFile(filepath.Join(b.dir, name))
	if err != nil {
		return "(none)"
	}
	return strings.TrimSpace(string(text))
}

// tree returns the files in a guest's folder, each with its content.
func (b *bench) tree(machine, folder string) string {
	return b.exec(machine, "cd "+folder+` && for f in $(find . ! -name . | sort); do if [ -f $f ]; then echo ${f#./}=$(cat $f); else echo ${f#./}/; fi; done | xargs`)
}

func TestARestoredLabGetsTheSyncedFilesThatChangedAndKeepsWhatItsStepsDid(t *testing.T) {
	for _, kind := range []string{"rsync", "shared"} {
		t.Run(kind, func(t *testing.T) {
			b := newBench(t, `
machines: {db: {sync: {from: src, to: /src, type: `+kind+`}}}
provision: [{name: build, shell: "cd /src; cat input >built; echo step >edited; rm eaten", cache: {inputs: [src/input]}}]`)
			for _, name := range []string{"input", "edited", "eaten", "README", "old/file"} {
				b.write("src/"+name, "one")
			}
			first := b.dir
			b.checkOut("fresh")
			fresh := b.dir
			b.dir = first
			b.ok(errors.Join(b.up(UpOptions{}), b.destroy()))
			for _, b.dir = range []string{first, fresh} {
				b.write("src/README", "two")
				b.write("src/new/file", "two")
				b.ok(os.RemoveAll(b.dir + "/src/old"))
				b.ok(b.up(UpOptions{}))
				b.equal(b.ran(), "")
				b.equal(b.tree("db", "/src"), "README=two built=one edited=step input=one new/ new/file=two")
				want := map[string]string{"rsync": "(none) one one (none)", "shared": "one step (none) (none)"}[kind]
				b.equal(strings.Join([]string{b.read("src/built"), b.read("src/edited"), b.read("src/eaten"), b.read("src/old/file")}, " "), want)
				b.ok(b.destroy())
			}
			b.write("src/input", "two")
			b.dryRun(UpOptions{})
			b.has(b.said(event.Notice), "cache miss: build: src/input changed")
		})
	}
}

func TestAStepsOutputInASharedFolderIsNoMissUntilTheUserChangesIt(t *testing.T) {
	b := newBench(t, `
machines: {db: {sync: {from: src, to: /src, type: shared}}}
provision: [{name: build, shell: "mkdir -p /src/out; date +%N >/src/out/ticket", cache: true}]`)
	b.write("src/README", "one")
	b.ok(errors.Join(b.up(UpOptions{}), b.destroy()))
	b.equal(b.dryRun(UpOptions{}), "db restore")
	b.write("src/out/ticket", "mine")
	b.dryRun(UpOptions{})
	b.has(b.said(event.Notice), "cache miss: build: src/out/ticket, which it writes, has changed")
	b.ok(os.RemoveAll(b.dir + "/src/out"))
	b.write("src/README", "two")
	b.dryRun(UpOptions{})
	b.has(b.said(event.Notice), "cache miss: build: src/README changed")
}

func TestARestoreThatEndsBeforeItsFilesAreUpToDateIsDoneAgain(t *testing.T) {
	b := newBench(t, `
machines: {db: {sync: {from: src, to: /src}}}
hooks: [{event: after_ready, command: "test ! -e broken"}]
provision: [{name: build, shell: "echo step >/src/edited", cache: {inputs: []}}]`)
	b.write("src/edited", "one")
	b.ok(errors.Join(b.up(UpOptions{}), b.destroy()))
	b.write("broken", "")
	b.fails(b.up(UpOptions{}), "hook after_ready failed")
	b.ok(os.Remove(b.dir + "/broken"))
	b.ok(b.up(UpOptions{}))
	b.equal(b.ran()+b.tree("db", "/src"), "edited=step")
}

const download = `
machines: {db: {}}
provision:
  - {name: base, shell: "date +%N >/download", cache: true}
  - {name: app, shell: "true", cache: true}`

func TestACheckpointThatWasReplacedOrRemovedNeverComesBack(t *testing.T) {
	again := UpOptions{}
	again.Provision.Again = true
	for name, getRidOfIt := range map[string]func(*bench){
		"up --provision": func(b *bench) {
			b.edit(strings.Replace(download, `"true"`, `"date"`, 1))
			b.ok(errors.Join(b.destroy(), b.up(again)))
			b.edit(download)
		},
		"prune --all": func(b *bench) {
			_, err := PruneCache(b.Context(), b.options(), true)
			b.ok(err)
		},
		"remove": func(b *bench) {
			all, err := ListCheckpoints(b.options())
			b.ok(err)
			_, err = RemoveCheckpoints(b.Context(), b.options(), []string{all[1].ID, "typo"})
			b.fails(err, `there is no checkpoint "typo"`)
			b.equal(b.checkpoints(), "after app, after base")
			_, err = RemoveCheckpoints(b.Context(), b.options(), []string{all[1].ID})
			b.ok(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := savedBench(t, download, UpOptions{})
			b.ok(b.up(UpOptions{}))
			bad, id := b.exec("db", "cat /download"), b.record("db").Checkpoint
			getRidOfIt(b)
			b.ok(b.destroy())
			if copies, err := b.engine.ListSaved(b.Context()); err != nil || (len(copies) > 0 && (copies[0].ID == id || copies[len(copies)-1].ID == id)) {
				t.Errorf("it has stayed after its last lab: %v, %v", copies, err)
			}
			b.ok(b.up(UpOptions{}))
			if b.exec("db", "cat /download") == bad {
				t.Error("it has come back")
			}
		})
	}
}

func TestTheCheckpointsOfAHomeThatIsGoneAreListedAndRemoved(t *testing.T) {
	b := savedBench(t, download, UpOptions{})
	b.env = []string{"MCTL_HOME=" + b.home + "/next-job"}
	foreign, err := ForeignCheckpoints(b.Context(), b.options())
	if err != nil || len(foreign) != 2 {
		t.Fatalf("got %v, %v", foreign, err)
	}
	_, err = RemoveCheckpoints(b.Context(), b.options(), []string{foreign[0].ID, foreign[1].ID})
	b.ok(err)
	if copies, err := b.engine.ListSaved(b.Context()); err != nil || len(copies) > 0 {
		t.Errorf("left: %v, %v", copies, err)
	}
}

func TestACheckpointOfTheSecondReleaseIsNeverHitAndItsLabGoesOn(t *testing.T) {
	b := savedBench(t, download, UpOptions{})
	b.ok(b.up(UpOptions{}))
	manifests, _ := filepath.Glob(b.home + "/.local/share/mctl/checkpoints/*/checkpoint.json")
	for _, path := range manifests {
		var manifest map[string]json.RawMessage
		text, err := os.ReadFile(path)
		b.ok(errors.Join(err, json.Unmarshal(text, &manifest)))
		manifest["layers"] = []byte(strings.ReplaceAll(string(manifest["layers"]), `"settings"`, `"unknown"`))
		text, err = json.Marshal(manifest)
		b.ok(errors.Join(err, os.WriteFile(path, text, 0o600)))
	}
	b.ok(Reload(b.Context(), b.folder(), UpOptions{}, false))
	b.equal(b.ran()+b.status(), "db running")
	b.ok(errors.Join(b.destroy(), b.up(UpOptions{})))
	b.has(b.said(event.Notice), "cache miss: base: its checkpoint is from an earlier mctl")
	b.equal(b.ran(), "base app")
}

func TestWithoutMemoryTheMachinesRestartAfterTheStepInEveryBuild(t *testing.T) {
	b := newBench(t, strings.Replace(download, "cache: true", "cache: {memory: false}", 1)+"\nhooks: [{event: after_ready, in: guest, command: echo hook >>hooks}]")
	for _, use := range []CacheUse{CacheNothing, CacheAsInFile} {
		b.ok(b.up(UpOptions{Cache: use}))
		b.equal(b.did("start")+"; "+b.exec("db", "cat hooks"), "start db, start db; hook")
		b.ok(b.destroy())
	}
	all, err := ListCheckpoints(b.options())
	if err != nil || len(all) != 2 || !all[0].Memory || all[1].Memory {
		t.Fatalf("got %+v, %v", all, err)
	}
	_, err = RemoveCheckpoints(b.Context(), b.options(), []string{all[0].ID})
	b.ok(errors.Join(err, b.up(UpOptions{})))
	b.equal(b.did("start")+"; "+b.ran()+"; "+b.exec("db", "cat hooks"), "start db; app; hook")
}

func TestAMissIsInTheRunsLogAndInTheReport(t *testing.T) {
	b := savedBench(t, cachedSteps, UpOptions{})
	b.write("app.sh", "true")
	_, failure := Test(b.Context(), b.options(), TestOptions{Keep: true, JUnit: b.dir + "/junit.xml"})
	b.ok(failure)
	logs, _ := filepath.Glob(filepath.Join(b.dir, state.Folder, "*/*/runs/*/provision.log"))
	if len(logs) != 1 {
		t.Fatalf("the logs are %q", logs)
	}
	for _, name := range []string{"junit.xml", strings.TrimPrefix(logs[0], b.dir)} {
		b.has(b.read(name), "mctl: cache miss: app: app.sh changed")
	}
}

func TestAnsiblesLogAndAJobsPasswordFileAreNoMiss(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, `
machines: {db: {sync: {from: ., to: /project, type: shared}}}
provision: [{name: site, ansible: {playbook: site.yml}, cache: true}]`)
	b.write("ansible.cfg", "[defaults]\nlog_path = ansible.log\n")
	b.write("site.yml", "[{hosts: all, gather_facts: false, tasks: [debug: ]}]")
	job := func(password string) {
		path := filepath.Join(t.TempDir(), "password")
		b.ok(os.WriteFile(path, []byte(password), 0o600))
		b.env = []string{"ANSIBLE_VAULT_PASSWORD_FILE=" + path}
	}
	job("one")
	b.ok(errors.Join(b.up(UpOptions{}), b.destroy()))
	b.write("ansible.log", "more")
	job("one")
	b.equal(b.dryRun(UpOptions{}), "db restore")
	job("two")
	b.dryRun(UpOptions{})
	b.has(b.said(event.Notice), "cache miss: site: vault password 1 changed")
}

func TestAFileStepDependsOnTheRepositoryThatItSends(t *testing.T) {
	b := newBench(t, "machines: {db: {}}\nprovision: [{name: send, file: {from: app, to: /app}, cache: true}]")
	b.write("app/.git/HEAD", "one")
	b.ok(errors.Join(b.up(UpOptions{}), b.destroy()))
	b.write("app/.git/HEAD", "two")
	b.dryRun(UpOptions{})
	b.has(b.said(event.Notice), "cache miss: send: app/.git/HEAD changed")
}

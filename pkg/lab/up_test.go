package lab

import (
	"errors"
	"os"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/ssh"
	"mctl/pkg/step"
	"mctl/pkg/testenv"
)

const twoSteps = `
provision:
  - {name: base, shell: echo one > /base}
  - {name: app, hosts: web, shell: echo two > /app}
`

func TestUpDoesWhatTheDryRunSaidAndASecondDoesNothing(t *testing.T) {
	b := newBench(t, twoMachines+twoSteps)
	b.equal(b.status(), "db not_created, web not_created")
	b.equal(b.dryRun(UpOptions{}), "db create base, web create base app")
	b.ok(b.up(UpOptions{}))
	b.equal(b.did("create", "start"), "create db, start db, create web, start web")
	b.equal(b.said(event.Summary), "2 machines ready and provisioned")
	b.equal(b.exec("web", "cat /app"), "two")
	b.has(b.exec("db", "cat /etc/hosts"), "web")

	b.equal(b.dryRun(UpOptions{}), "db keep, web keep")
	b.ok(b.up(UpOptions{}))
	b.equal(b.did("create", "start")+b.said(event.Step), "")
	b.ok(b.destroy())
	b.nothingIsLeft()
}

func TestUpOfOneMachineTakesItsDependenciesAndTellsItsNeighbours(t *testing.T) {
	b := newBench(t, "machines: {db: {autostart: false}, web: {depends_on: [db], autostart: false}, mail: {autostart: false}}")
	b.refused(b.up(UpOptions{}), "no machine starts by itself")
	b.refused(b.up(UpOptions{Targets: []string{"wbe"}}), `did you mean "web"`)
	b.ok(b.up(UpOptions{Targets: []string{"web"}}))
	b.equal(b.status(), "db running, web running, mail not_created")
	b.ok(b.up(UpOptions{Targets: []string{"mail"}}))
	b.equal(b.said(event.Phase), "boot mail")
	b.has(b.exec("db", "cat /etc/hosts"), "mail")
}

func TestNothingIsProvisionedWhileAMachineIsNotReady(t *testing.T) {
	b := newBench(t, "machines: {db: {}, web: {depends_on: [db]}, mail: {}}"+twoSteps)
	b.failOn("start db")
	err := b.up(UpOptions{})
	b.fails(err, "web was not started: it depends on db")
	if !errors.As(err, new(NotReadyError)) || !errors.Is(err, errInjected) {
		t.Errorf("got %#v", err)
	}
	b.equal(b.said(event.Summary)+b.said(event.Step), "1 of 3 machines ready")

	b.fails(b.up(UpOptions{KeepGoing: true}), "db did not become ready")
	b.equal(b.said(event.Step), "base mail")
	b.failOn()
	b.ok(b.up(UpOptions{}))
	b.equal(b.said(event.Step), "base db web; app web")
}

func TestAFailedStepIsTriedAgainAndProvisionRunsAll(t *testing.T) {
	b := newBench(t, twoMachines+twoSteps+"  - {name: check, hosts: db, shell: cat /needed}\n")
	b.fails(Provision(t.Context(), b.folder(), ProvisionOptions{}), "there is no machine to provision")
	b.fails(b.up(UpOptions{}), "step check failed")
	b.equal(b.said(event.Summary), "2 machines ready, provisioning failed")
	b.equal(b.dryRun(UpOptions{}), "db keep check, web keep")
	b.exec("db", "echo now > /needed")
	b.ok(b.up(UpOptions{}))
	b.equal(b.said(event.Step), "check db")

	b.ok(Provision(t.Context(), b.folder(), ProvisionOptions{}))
	b.equal(b.said(event.Phase)+"; "+b.said(event.Step), "check db web; base db web; app web; check db")
	b.ok(b.halt("web"))
	b.fails(Provision(t.Context(), b.folder(), ProvisionOptions{}), "web is stopped")
	b.ok(b.destroy("web"))
	b.ok(Provision(t.Context(), b.folder(), ProvisionOptions{Choice: step.Choice{With: []string{"app"}}}))
	b.has(b.said(event.Notice), "leaving out what is not created: web; no step was run")
}

func TestUpRefusesBeforeItMakesAnything(t *testing.T) {
	for name, c := range map[string]struct{ machinefile, says string }{
		"too much memory":       {"machines: {db: {memory: 65G}}", "--overcommit"},
		"a missing image":       {"machines: {db: {image: ./gone.qcow2}}", "does not exist"},
		"a disk too small":      {"machines: {db: {disk: 512M}}", "its image is larger"},
		"cloud_init for a box":  {"machines: {db: {cloud_init: {packages: [vim]}}}", "needs a cloud image"},
		"a missing script":      {"machines: {db: {}}\nprovision: [{shell: {path: gone.sh}}]", "does not exist"},
		"a missing private key": {"machines: {db: {ssh: {private_key: ../cloud.img}}}", "the key that opens its box"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, c.machinefile)
			b.fails(b.up(UpOptions{}), c.says)
			b.equal(b.did(), "")
			b.nothingIsLeft()
		})
	}
}

func TestUpRepairsWhatTheDryRunAndStatusHaveSeen(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct {
		damage                   func(*bench)
		status, dryRun, did, has string
	}{
		"a removed root disk": {
			func(b *bench) { b.ok(b.halt()); b.engine.RemoveRootDisk("db") },
			"db stopped its disk was removed", "db recreate base", "remove db, upload image, create db, start db", "",
		},
		"a removed image": {
			func(b *bench) { b.ok(b.halt()); b.engine.RemoveImages() },
			"db stopped the image under its disk was removed", "db start", "upload image, create db, start db", "mine",
		},
		"a stopped network": {
			func(b *bench) { b.engine.Unplug() },
			"db running it has lost its network management", "db resume", "suspend db, start db", "mine",
		},
		"a destroy that was cut off": {
			func(b *bench) {
				b.fails(Destroy(b.interruptAt("remove db"), b.folder(), DestroyOptions{Confirm: agree}), "canceled")
			},
			"db running partly destroyed", "db create base", "remove db, upload image, create db, start db", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := upBench(t, "machines: {db: {}}\nprovision: [{name: base, shell: 'true'}]")
			b.exec("db", "echo mine > /data")
			c.damage(b)
			b.equal(b.status(), c.status)
			b.equal(b.dryRun(UpOptions{}), c.dryRun)
			b.ok(b.up(UpOptions{}))
			b.equal(strings.ReplaceAll(b.did("remove", "upload", "create", "suspend", "start"), "remove networks, ", ""), c.did)
			b.equal(b.exec("db", "cat /data"), c.has)
			b.equal(b.status(), "db running")
		})
	}
}

func TestAPassingFaultIsNotAnsweredWithDestroy(t *testing.T) {
	b := upBench(t, "machines: {db: {image: ../cloud.img}}")
	b.ok(b.halt())
	b.engine.RemoveImages()
	b.ok(os.Rename(b.home+"/cloud.img", b.home+"/away.img"))
	b.fails(b.up(UpOptions{}), "Its own disk is kept")
	b.engine.RemoveRootDisk("db")
	b.equal(b.dryRun(UpOptions{}), "db refuse")
	b.fails(b.up(UpOptions{}), "is not mounted")
	b.equal(b.did(), "")
}

func TestAnUpThatIsInterruptedAtAnyChangeConverges(t *testing.T) {
	testenv.Slow(t)
	for _, change := range []string{"ensure networks", "upload image", "create db", "start db", "create web", "start web"} {
		t.Run(change, func(t *testing.T) {
			b := newBench(t, twoMachines+twoSteps)
			b.fails(Up(b.interruptAt(change), b.folder(), UpOptions{}), "canceled")
			b.ok(b.up(UpOptions{}))
			b.equal(b.status()+" "+b.exec("web", "cat /app"), "db running, web running two")
			b.ok(b.destroy())
			b.nothingIsLeft()
		})
	}
}

func TestReloadAppliesEditsAndRecreateDiscardsData(t *testing.T) {
	b := newBench(t, "machines: {db: {ports: ['8080:80']}}")
	b.fails(Reload(t.Context(), b.folder(), UpOptions{}, false), "there is no machine to reload")
	b.ok(b.up(UpOptions{}))
	b.exec("db", "echo mine > /data")

	b.edit("machines: {db: {ports: ['8080:80'], memory: 66G}}")
	b.fails(Reload(t.Context(), b.folder(), UpOptions{}, false), "--overcommit")
	b.equal(b.did(), "")
	b.fails(b.up(UpOptions{Recreate: agree}), "--overcommit")
	b.equal(b.did(), "")

	b.edit("machines: {db: {ports: ['8080:80'], hostname: sql}}")
	b.ok(b.up(UpOptions{}))
	b.equal(b.said(event.Warning), "db differs from the machinefile in hostname: db -> sql (reload)")
	b.ok(Reload(t.Context(), b.folder(), UpOptions{}, false))
	b.equal(b.exec("db", "cat /etc/hostname")+" "+b.exec("db", "cat /data"), "sql mine")

	b.equal(b.dryRun(UpOptions{Recreate: agree}), "db recreate")
	b.fails(b.up(UpOptions{Recreate: func([]string) error { return errors.New("no") }}), "no")
	b.equal(b.exec("db", "cat /data"), "mine")
	b.ok(b.up(UpOptions{Recreate: agree}))
	b.equal(b.exec("db", "cat /data"), "")
}

func TestWarmMachinesShareATemplateAndFallBackToABoot(t *testing.T) {
	testenv.Slow(t)
	const machines = "machines: {web: {count: 2}, odd: {image: ../cloud.img, cloud_init: {locale: C}}}"
	b := newBench(t, machines)
	b.ok(b.up(UpOptions{Warm: true, Parallel: 1}))
	b.equal(b.did("save", "clone", "start"), "start template, save template, clone web1, clone web2, start odd")
	b.has(b.said(event.Notice), "booting odd cold: its cloud_init")
	b.equal(b.exec("web2", "cat /etc/hostname"), "web2")

	b.failOn("clone web1")
	b.ok(b.up(UpOptions{Targets: []string{"web1"}, Warm: true, Recreate: agree}))
	b.equal(b.said(event.Warning)+", "+b.did("save", "start"), "booting web1 cold: injected fault, start web1")

	b.edit("machines: {web: {count: 2, memory: 2G}}")
	b.failOn("save template")
	b.ok(b.up(UpOptions{Warm: true, Recreate: agree}))
	b.has(b.said(event.Warning), "booting web1, web2 cold, for want of a template: injected fault")
}

func TestANewHostKeyIsRefusedUntilItIsTrusted(t *testing.T) {
	b := upBench(t, "machines: {db: {}}")
	trust := func(answer error) error {
		return Trust(t.Context(), b.folder(), "db", func(string, string) error { return answer })
	}
	b.ok(trust(errors.New("it should not ask")))
	b.has(b.said(event.Notice), "still has its pinned host key")
	key, err := ssh.NewKeyPair()
	b.ok(err)
	b.engine.Write("db", "/etc/ssh/ssh_host_ed25519_key", key.Private())
	b.fails(trust(errors.New("no")), "no")
	b.fails(b.up(UpOptions{}), "mctl trust db")
	b.ok(trust(nil))
	b.ok(b.up(UpOptions{}))
}

func TestAFaultOfTheHostDoesNotCostAWarmStartItsTemplate(t *testing.T) {
	b := newBench(t, "machines: {db: {}, web: {ports: ['8080:80']}}")
	b.ok(b.up(UpOptions{Targets: []string{"db"}, Warm: true}))
	b.failOn("forward ports to web")
	b.fails(b.up(UpOptions{Warm: true}), "web did not become ready: injected fault")
	b.equal(b.did("clone", "discard", "start"), "clone web")

	b.ok(Suspend(t.Context(), b.folder(), nil)) // the clone that is half made does not stop that
	b.failOn()
	b.ok(b.up(UpOptions{Warm: true}))
	b.equal(b.did("clone", "save"), "clone web")
}

package machinefile

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"mctl/pkg/model"
)

// A loader holds what one call of Load has learnt so far.
type loader struct {
	report
	file          string
	lookupEnv     func(string) (string, bool)
	kinds         []StepKind
	machineReader Reader[machineSpec]
	root          *node
	files         []fileRef
	unset         report          // the references that CheckVariables tells of
	relative      map[string]bool // the resolved paths that were written relative to the machinefile
	substituted   model.Size
	secrets       map[model.Secret]bool
	matrix        Matrix
	// Each file that cloud_init names is parsed once, while every machine gets a copy of its data.
	cloudConfigs     map[string]*node // by path; nil for a file with a problem
	cloudConfigUsage usage            // of all copies so far
	// dropped holds the name prefixes of machines and groups that were dropped because of
	// a reported problem. A target that may refer to one of them is not reported again.
	dropped []string
}

// Load reads the machinefile at path, with its local override. lookupEnv
// answers ${env:NAME}; nil stands for an empty environment. kinds are those of its
// steps. Whatever the user can fix is returned as Problems.
//
// Load succeeds although a file that the lab names is missing, or a variable in
// such a path is unset (the path is then empty), so that a lab can always be
// inspected and destroyed. Call CheckFiles or CheckSteps before using those
// paths. If Load fails for another reason, it lists those problems too.
func Load(path string, lookupEnv func(string) (string, bool), kinds []StepKind) (*Lab, error) {
	file, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("locating %s: %w", path, err)
	}
	if dir, err := filepath.EvalSymlinks(filepath.Dir(file)); err == nil {
		file = filepath.Join(dir, filepath.Base(file))
	}
	if lookupEnv == nil {
		lookupEnv = func(string) (string, bool) { return "", false }
	}
	l := &loader{
		file:          file,
		lookupEnv:     lookupEnv,
		kinds:         kinds,
		machineReader: machineReader(),
		relative:      map[string]bool{},
		secrets:       map[model.Secret]bool{},
		cloudConfigs:  map[string]*node{},
	}
	var lab *Lab
	if l.parse() && l.understandsVersion() {
		lab = l.build()
	}
	if len(l.problems) > 0 {
		checkFiles(&l.report, l.files)
		return nil, l.err(file)
	}
	return lab, nil
}

// parse reads the machinefile and its override into l.root.
func (l *loader) parse() bool {
	files := append([]string{l.file}, overrides(l.file)...)
	if info, err := os.Stat(l.file); err != nil || info.IsDir() {
		files = files[:1]
	}
	if len(files) > 2 {
		l.addf(wholeFile(files[1]), "%s is in the same folder; keep one", filepath.Base(files[2]))
		return false
	}
	valid := true
	for _, file := range files {
		tree, ok := parseFile(&l.report, file)
		valid = valid && ok
		if valid {
			l.root = merge(l.root, tree)
		}
	}
	return valid
}

// understandsVersion is checked first, so that the keys of a newer format are not reported as
// mistakes.
func (l *loader) understandsVersion() bool {
	if n := l.root.get("version"); n != nil {
		if version, _ := versionReader().read(scope{loader: l}, n); version > 1 {
			l.addf(&n.place, "this file needs a newer mctl: it is version %d, and this mctl reads version 1; upgrade mctl", version)
			return false
		}
	}
	return true
}

func (l *loader) build() *Lab {
	l.matrix = l.readMatrix()
	spec, ok := labReader(l.kinds).read(scope{loader: l}, l.root)
	if !ok {
		return nil
	}
	if declared := l.root.get("machines"); len(spec.machines) == 0 && !l.root.isMalformed("machines") {
		at := &l.root.place
		if declared != nil {
			at = &declared.place
		}
		l.addf(at, `there are no machines; add one under "machines"`)
	}
	if len(spec.machines) == 0 || l.root.isMalformed("groups") {
		l.dropped = append(l.dropped, "")
	}

	if spec.Incus.Chosen && l.root.hasKey("libvirt") {
		l.addf(&l.root.get("incus").place, `a lab runs on one engine; remove "libvirt" or "incus"`)
	}

	lab := spec.Lab
	lab.File, lab.Dir = l.file, filepath.Dir(l.file)
	if lab.Name == "" {
		lab.Name = filepath.Base(lab.Dir)
	}
	lab.Proxy = l.resolveProxy(cmp.Or(spec.proxy, autoProxy))
	machines, counts := l.expandMachines(spec.machines, spec.defaults)
	l.resolveHostnames(machines)
	l.resolvePrimary(machines)
	l.resolvePorts(machines)
	lab.Networks = l.resolveNetworks(spec.networks, machines)
	groups, targets := l.resolveGroups(spec.groups, counts, machines)
	lab.Groups = groups
	l.resolveInventoryNames(machines, groups)
	l.resolveDependencies(machines, targets)
	lab.Steps = l.resolveProvision(spec.steps, targets)
	lab.Verify = l.resolveChecks(spec.verify, "verify", targets)
	scenarios, theirSteps := l.resolveScenarios(spec.scenarios, targets)
	lab.Scenarios = scenarios
	l.allowMadeFiles(slices.Concat(spec.steps, spec.verify, theirSteps))
	lab.Hooks = l.resolveHooks(spec.hooks, targets)
	for _, m := range machines {
		lab.Machines = append(lab.Machines, m.Machine)
	}
	lab.files, lab.unset, lab.secrets = l.files, l.unset.err(l.file), l.secrets
	return &lab
}

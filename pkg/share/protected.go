package share

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// Protected has the files of the host that mctl, Ansible or git would run there, or that say what to
// run. A guest's changes to them are not taken back. Paths are compared without regard to case, as some
// file systems do.
type Protected struct {
	dir string // the lab's, in which commands run
	// paths are protected with all that is in them, and the folders that lead to them have to stay folders.
	paths, leading map[string]bool
	// modules has the extensions of the files that a script would import from a folder.
	modules map[string][]string
	scanned map[string]bool
}

// NewProtected returns those that every lab has.
func NewProtected(labDir string) *Protected {
	return &Protected{dir: labDir, paths: map[string]bool{}, leading: map[string]bool{}, modules: map[string][]string{}, scanned: map[string]bool{}}
}

// protectedName matches what is protected in any folder.
var protectedName = regexp.MustCompile(`^(\.git|machinefile|machinefile(\..*)?\.ya?ml|vagrantfile|ansible\.cfg|\.pre-commit-config\.yaml|\.?lefthook.*\.ya?ml)$`)

// covers reports whether a guest may not make the path one of that kind.
func (p *Protected) covers(path string, k kind) bool {
	if inBareRepository(path) {
		return true
	}
	path = strings.ToLower(path)
	if k != kindFolder && (p.leading[path] || slices.Contains(p.modules[filepath.Dir(path)], filepath.Ext(path))) {
		return true
	}
	for ; path != "/"; path = filepath.Dir(path) {
		if p.paths[path] || protectedName.MatchString(filepath.Base(path)) {
			return true
		}
	}
	return false
}

// inBareRepository reports whether a path would make git take its folder for a repository, or is
// among the settings and hooks of one that the host has.
func inBareRepository(path string) bool {
	if filepath.Base(path) == "HEAD" {
		return true
	}
	for ; path != "/"; path = filepath.Dir(path) {
		if slices.Contains([]string{"config", "hooks", "commondir"}, filepath.Base(path)) {
			if _, err := os.Lstat(filepath.Join(filepath.Dir(path), "HEAD")); err == nil {
				return true
			}
		}
	}
	return false
}

// AddPaths protects files and folders, which need not exist, with the links that lead to them and the
// targets of the links in them. It passes over a folder that holds the whole lab.
func (p *Protected) AddPaths(paths ...string) {
	for _, path := range paths {
		resolved := p.resolve(path, 40)
		if isWithin(resolved, p.dir) || p.paths[strings.ToLower(resolved)] {
			continue
		}
		p.add(resolved)
		if !isWithin(p.dir, resolved) { // such as Ansible's collections, which are many
			continue
		}
		_ = filepath.WalkDir(resolved, func(inside string, entry os.DirEntry, _ error) error {
			if entry != nil && entry.Type() == os.ModeSymlink {
				p.AddPaths(inside)
			}
			return nil
		})
	}
}

func (p *Protected) add(path string) {
	p.paths[strings.ToLower(path)] = true
	for path != "/" {
		path = filepath.Dir(path)
		p.leading[strings.ToLower(path)] = true
	}
}

// resolve returns a path without links, and protects those on its way.
func (p *Protected) resolve(path string, linksLeft int) string {
	resolved := "/"
	for part := range strings.SplitSeq(path, "/") {
		next := filepath.Join(resolved, part)
		if target, err := os.Readlink(next); err == nil && linksLeft > 0 {
			p.add(next)
			if !filepath.IsAbs(target) {
				target = resolved + "/" + target
			}
			next = p.resolve(target, linksLeft-1)
		}
		resolved = next
	}
	return resolved
}

// AddGitHooks protects the hooks of the repository that a folder is in, wherever they lie, and the
// files that its configuration is read from.
func (p *Protected) AddGitHooks(ctx context.Context, folder string, environ []string) {
	git := func(args ...string) string {
		command := exec.CommandContext(ctx, "git", args...)
		command.Dir, command.Env = folder, environ
		output, _ := command.Output() // without git or a repository there are no hooks
		return strings.TrimSuffix(string(output), "\n")
	}
	top := git("rev-parse", "--show-toplevel")
	if top == "" {
		return
	}
	hooks := p.locate(top, git("rev-parse", "--git-path", "hooks"))
	if filepath.Base(hooks) == "_" { // Husky's, which call those one folder up
		hooks = filepath.Dir(hooks)
	}
	p.AddPaths(hooks, p.locate(top, git("rev-parse", "--git-common-dir")+"/config"))
	entries, _ := os.ReadDir(hooks)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".sample" && !entry.IsDir() {
			p.addScript(top, filepath.Join(hooks, entry.Name()))
		}
	}
	for field := range strings.SplitSeq(git("config", "--list", "--show-origin", "--null"), "\x00") {
		if file, found := strings.CutPrefix(field, "file:"); found {
			p.AddPaths(p.locate(top, file))
		}
	}
}

func (*Protected) locate(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

var (
	commandEnd = regexp.MustCompile("[;&|()`\n]")
	// aFolder matches the ways in which a script names the lab's folder or its own.
	aFolder     = regexp.MustCompile(`(\$\((cd|dirname|pwd|git rev-parse)[^\n]*?\)|\$\{[^}\n]*\}|\$\w+)"?/`)
	redirection = regexp.MustCompile(`\d*>+\s*\S+`)
	// A wrapper runs the rest of its line, and an interpreter the file that it is given.
	wrapper     = regexp.MustCompile(`^(\w+=.*|-.*|[\d.]+[smh]?|[{!]|if|then|elif|else|do|while|until|exec|env|sudo|doas|nohup|nice|time|timeout|command|xargs)$`)
	interpreter = regexp.MustCompile(`^(\.|source|(ba|da|z|k|fi)?sh|python[\d.]*|pytest|perl|ruby|node|php|expect|bats|ansible-playbook)$`)
)

// AddCommand protects the scripts that a command line for sh runs, and those that they run in turn, as
// far as their text tells. A file that is only read, as by cat, is not protected.
func (p *Protected) AddCommand(line string) { p.addCommands(line, p.dir) }

// addCommands looks for relative paths in each of dirs.
func (p *Protected) addCommands(text string, dirs ...string) {
	text = aFolder.ReplaceAllString(strings.ReplaceAll(text, "\\\n", " "), "./")
	for _, command := range commandEnd.Split(redirection.ReplaceAllString(text, ""), -1) {
		words, err := shellquote.Split(command)
		if err != nil {
			words = strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(command))
		}
		for len(words) > 0 && wrapper.MatchString(words[0]) {
			words = words[1:]
		}
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		var scripts []string
		if strings.Contains(words[0], "/") {
			scripts = words[:1:1]
		}
		operands := slices.DeleteFunc(slices.Clone(words[1:]), func(word string) bool { return strings.HasPrefix(word, "-") || word == "<" })
		switch program := filepath.Base(words[0]); {
		case program == "make":
			scripts = append(scripts, "GNUmakefile", "Makefile")
		case len(operands) == 0:
		case program == "cd":
			dirs = append(slices.Clip(dirs), p.locate(dirs[0], operands[0]))
		case interpreter.MatchString(program):
			p.addCommands(operands[0], dirs...) // in case it follows -c
			scripts = append(scripts, operands[0])
			// The script may follow an option's value.
			for _, operand := range operands[1:] {
				if ext := filepath.Ext(operand); ext == ".sh" || ext == ".py" || program == "ansible-playbook" && isYAML(operand) {
					scripts = append(scripts, operand)
				}
			}
		}
		for _, script := range scripts {
			for _, dir := range dirs {
				p.addScript(dirs[0], p.locate(dir, strings.TrimPrefix(script, "<")))
			}
		}
	}
}

func isYAML(path string) bool { return filepath.Ext(path) == ".yml" || filepath.Ext(path) == ".yaml" }

// addScript protects a script that is run from a folder.
func (p *Protected) addScript(dir, script string) {
	if isYAML(script) {
		p.AddPlaybook(script)
		return
	}
	p.AddPaths(script)
	switch ext := filepath.Ext(script); ext {
	case ".py", ".rb", ".js":
		folder := strings.ToLower(filepath.Dir(p.resolve(script, 40)))
		p.modules[folder] = append(p.modules[folder], ext)
	default:
		p.addCommands(p.textOf(script), dir, filepath.Dir(script))
	}
}

// textOf returns the start of a text file, once.
func (p *Protected) textOf(path string) string {
	path = p.resolve(path, 40)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || p.scanned[path] {
		return ""
	}
	p.scanned[path] = true
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	if bytes.IndexByte(text, 0) >= 0 {
		return ""
	}
	return string(text)
}

var ansibleFile = regexp.MustCompile(`[\w./-]+\.(ya?ml|j2)\b`)

// AddPlaybook protects a playbook, the folders that Ansible reads beside it, and the tasks, variables
// and templates that it names. Any of them can run a command on the host.
func (p *Protected) AddPlaybook(playbook string) {
	dir := filepath.Dir(playbook)
	p.AddPaths(playbook)
	for folder := range strings.FieldsSeq(`roles collections tasks handlers templates vars group_vars host_vars library module_utils
		action_plugins become_plugins cache_plugins callback_plugins connection_plugins filter_plugins inventory_plugins
		lookup_plugins shell_plugins strategy_plugins test_plugins vars_plugins`) {
		p.AddPaths(filepath.Join(dir, folder))
	}
	p.addNamedBy(playbook)
}

func (p *Protected) addNamedBy(file string) {
	for line := range strings.Lines(strings.ReplaceAll(p.textOf(file), "{{ playbook_dir }}/", "")) {
		for _, name := range ansibleFile.FindAllString(line, -1) {
			path := filepath.Join(filepath.Dir(file), name)
			switch _, err := os.Stat(path); {
			case err != nil || filepath.IsAbs(name) || strings.Contains(line, "dest"):
			case strings.Contains(line, "import_playbook"):
				p.AddPlaybook(path)
			default:
				p.AddPaths(path)
				p.addNamedBy(path)
			}
		}
	}
}

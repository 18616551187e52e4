package copy

import (
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// Excludes are the patterns of a folder's `exclude`, as rsync reads them.
type Excludes []excludeRule

type excludeRule struct {
	include, foldersOnly bool
	pattern              string
	matches              *regexp.Regexp // a path with a slash before it
}

// ParseExcludes reads the patterns of a folder.
func ParseExcludes(patterns []string) (rules Excludes) {
	for _, pattern := range patterns {
		var r excludeRule
		if pattern, r.include = strings.CutPrefix(pattern, "+ "); !r.include {
			pattern = strings.TrimPrefix(pattern, "- ")
		}
		r.pattern, r.foldersOnly = strings.CutSuffix(pattern, "/")
		body, withContents := strings.CutSuffix(r.pattern, "/***")
		expression := globExpression(body)
		if withContents {
			expression += "(/.*)?"
		}
		switch {
		case strings.HasPrefix(body, "/"):
			expression = "^" + expression
		case !strings.HasPrefix(body, "**"):
			expression = "/" + expression
		}
		var err error
		if r.matches, err = regexp.Compile("(?s)" + expression + "$"); err == nil { // to rsync too, a bad range matches nothing
			rules = append(rules, r)
		}
	}
	return rules
}

// Without returns a folder that also excludes those of the paths that lie in it.
func Without(folder machinefile.Sync, paths []string) machinefile.Sync {
	for _, path := range paths {
		if inside, found := strings.CutPrefix(path, folder.From+"/"); found {
			if strings.ContainsAny(inside, "*?[") {
				inside = EscapeGlob(inside)
			}
			folder.Exclude = slices.Concat([]string{"/" + inside}, folder.Exclude)
		}
	}
	return folder
}

var globPart = regexp.MustCompile(`(?s)\*\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|.`)

func globExpression(glob string) string {
	if !strings.ContainsAny(glob, "*?[") { // a backslash is then no escape
		return regexp.QuoteMeta(glob)
	}
	return globPart.ReplaceAllStringFunc(glob, func(part string) string {
		switch {
		case strings.HasPrefix(part, "**"):
			return ".*"
		case part == "*":
			return "[^/]*"
		case part == "?":
			return "[^/]"
		case strings.HasPrefix(part, "[!"), strings.HasPrefix(part, "[^"):
			return "[^" + strings.TrimSuffix(part[2:], "]") + "/]"
		case part[0] == '[':
			return part
		}
		return regexp.QuoteMeta(strings.TrimPrefix(part, `\`))
	})
}

// Has reports whether an entry is left out, given that the folder which holds it is not.
func (e Excludes) Has(name string, isFolder bool) bool {
	for _, r := range e {
		if (isFolder || !r.foldersOnly) && r.matches.MatchString("/"+name) {
			return !r.include
		}
	}
	return false
}

// FindTests returns tests, each after an -o, that keep find out of the excluded folders whose
// patterns it reads as rsync does.
func (e Excludes) FindTests() (tests []string) {
	for _, r := range e {
		switch name, anchored := strings.CutPrefix(r.pattern, "/"); {
		case r.include:
			return tests
		case strings.ContainsAny(name, `*?[\`):
		case anchored:
			tests = append(tests, "-o", "-path", "./"+name)
		case strings.Contains(name, "/"):
			tests = append(tests, "-o", "-path", "*/"+name)
		default:
			tests = append(tests, "-o", "-name", name)
		}
	}
	return tests
}

// EscapeGlob returns the pattern that matches only the name.
var EscapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

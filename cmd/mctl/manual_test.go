package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownCode    = regexp.MustCompile("(?ms)^```.*?^```$")
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	markdownLink    = regexp.MustCompile(`\]\(([^)\s:]+)\)`) // a URL has a colon
	notInAnchors    = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the anchors that GitHub gives a page's headings.
func anchors(page string) (found []string) {
	for _, heading := range markdownHeading.FindAllStringSubmatch(page, -1) {
		found = append(found, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return found
}

func TestEveryLinkOfTheManualLeadsToAFileAndItsHeading(t *testing.T) {
	repository, pages := os.DirFS("../.."), map[string]string{}
	for _, top := range []string{"README.md", "CHANGELOG.md", "docs"} {
		err := fs.WalkDir(repository, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".md" {
				return err
			}
			text, err := fs.ReadFile(repository, name)
			pages[name] = markdownCode.ReplaceAllString(string(text), "")
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	linked := map[string]bool{"README.md": true}
	for name, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(page, -1) {
			target := name
			file, anchor, _ := strings.Cut(link[1], "#")
			if file != "" {
				target = path.Join(path.Dir(name), file)
				linked[target] = true
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s: %v", name, link[1], err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s links to %s, but that page has no such heading", name, link[1])
			}
		}
	}
	for name := range pages {
		if !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}

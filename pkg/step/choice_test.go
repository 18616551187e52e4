package step

import (
	"strings"
	"testing"
)

func TestTheOptionsKnowWhatHoldsAnsibleBack(t *testing.T) {
	for want, lines := range map[reach][]string{
		whole: {"", "-vv", "--diff", "--verbose", "--extra-vars=tags=a", "-etl=C", "-e check=1", "-bK", "--ssh-common-args=-C", "--timeout 5"},
		part:  {"--tags=a", "-t a", "-vta", "--tag a", "--skip-tags=a", "-l web", "--lim=web", "--start-at-task=a", "--step"},
		none:  {"--check", "--che", "-C", "-vDC", "--tags=a --check", "--check --tags=a", "--syntax-check", "--list-tasks", "--list-hosts", "-h", "--version"},
	} {
		for _, line := range lines {
			if got := (Options{AnsibleArgs: strings.Fields(line)}).reach(); got != want {
				t.Errorf("%q: got %d, want %d", line, got, want)
			}
		}
	}
}

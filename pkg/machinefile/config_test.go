package machinefile

import (
	"os"
	"strings"
	"testing"
)

func configOf(t *testing.T, lab *Lab, showEnv bool) (Config, string) {
	t.Helper()
	config, err := lab.Config(testEnv, showEnv)
	equal(t, err, nil)
	text, err := config.YAML()
	equal(t, err, nil)
	return config, string(text)
}

func TestConfigMeansTheSameAsItsFiles(t *testing.T) {
	enterLab(t)
	write(t, "m.local.yaml", "machines: {db: {cpus: 4, vars: {gone: null}}}")
	lab := mustLoad(t, `
x-big: &big {memory: 2G}
defaults: {image: a.img, vars: {name: "${machine:name}"}}
ansible: {become: true, extra_vars: {instance: "${lab:instance}"}}
machines:
  db:
    <<: *big
    vars:
      number: ${env:N}
      text: "${env:N}"
      joined: ${env:N}${env:N}
      empty: ${env:EMPTY}
      fallback: ${env:UNSET:-7}
      nested: ${env:NESTED}
      yaml: ${env:YAML}
      escaped: $${env:N} ${X}
      kept: [yes, "yes", 0755, 1.10, ~, "", " a\n b", "a \nb\n\n"]
      "on": {"<<": 1, "": 2, 3: 4}
  bare:
  web: {count: 2, overrides: {web2: {cpus: "${env:N}"}}}
provision:
  - ansible: {playbook: site.yml}
  - shell: {inline: "a\n  b\n", env: {A: yes, B: }}`)
	_, hidden := configOf(t, lab, false)
	_, shown := configOf(t, lab, true)
	equal(t, os.Remove("m.local.yaml"), nil)
	for _, text := range []string{hidden, shown} {
		again := mustLoad(t, text)
		equal(t, again.Machines, lab.Machines)
		equal(t, again.Steps, lab.Steps)
		equal(t, strings.Contains(text, "defaults") || strings.Contains(text, "x-big"), false)
	}
}

func TestConfigHidesWhatComesFromTheEnvironment(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, `machines: {web: {image: "${env:UNSET}", vars: {a: "at ${env:HOME:-x}", b: "${env:UNSET:-plain}"}}}`)
	config, text := configOf(t, lab, false)
	equal(t, config.Hidden, []string{"HOME"})
	equal(t, text, "machines:\n  web:\n    image: \"${env:UNSET}\"\n    vars:\n      a: \"at ${env:HOME:-x}\"\n      b: plain\n")
	_, text = configOf(t, lab, true)
	equal(t, strings.Contains(text, "a: at /home/me\n"), true)
}

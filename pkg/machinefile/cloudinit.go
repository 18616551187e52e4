package machinefile

import (
	"regexp"
	"strings"

	"mctl/pkg/model"
)

func cloudInitReader() Reader[model.Vars] {
	const noun = "a map, or the path of a #cloud-config file"
	file := filePath(yamlFile)
	return Reader[model.Vars]{shape{form: mapOrScalarForm, noun: noun}, func(s scope, n *node) (model.Vars, bool) {
		if n.kind == mapNode {
			return s.cloudConfig(n), true
		}
		if n.kind != scalarNode {
			s.mismatch(n, noun)
			return nil, false
		}
		if strings.Contains(n.text, "\n") {
			s.addf(&n.place, `expected %s, found several lines of text; remove the "|" to make them a map`, noun)
			return nil, false
		}
		path, ok := file.read(s, n)
		if !ok || yamlFile.check(path) != nil {
			return nil, false // CheckFiles tells why
		}
		return s.copyCloudConfig(&n.place, path)
	}}
}

// cloudConfig returns the data in n, and refuses the keys that mctl sets itself.
func (s scope) cloudConfig(n *node) model.Vars {
	instead := map[string]string{
		"user": `"ssh.user", or "users" for further ones`, "ssh_keys": "the host key that it makes",
		"hostname": `the machine's "hostname"`, "fqdn": `the machine's "hostname"`, "preserve_hostname": `the machine's "hostname"`,
		"manage_etc_hosts": `"manage_hosts"`, "network": `"networks"`,
	}
	for _, e := range n.entries {
		if advice, ours := instead[e.key]; ours {
			s.addf(e.keyPlace(), "mctl sets this itself; use %s", advice)
		}
	}
	return s.vars(n)
}

func (l *loader) copyCloudConfig(at *place, path string) (model.Vars, bool) {
	tree, known := l.cloudConfigs[path]
	if !known {
		tree = l.parseCloudConfig(at, path)
		l.cloudConfigs[path] = tree
	}
	if tree == nil {
		return nil, false
	}
	l.cloudConfigUsage.add(tree, 1)
	if l.cloudConfigUsage.overLimit() {
		l.addf(at, "the machines' cloud-config adds up to more than the limit of 1,000,000 nodes or 32 MiB")
		l.cloudConfigs[path] = nil
		return nil, false
	}
	return scope{loader: l, literal: true}.cloudConfig(tree), true
}

func (l *loader) parseCloudConfig(at *place, path string) *node {
	text, err := readText(path)
	if err != nil {
		l.addf(at, "%q %v", shortPath(path), err)
		return nil
	}
	if kind, advice := otherUserData(text); kind != "" {
		l.addf(at, "%q is %s, and only #cloud-config can be merged with mctl's; %s", shortPath(path), kind, advice)
		return nil
	}
	tree, ok := parseText(&l.report, "cloud-config", path, text)
	if !ok {
		return nil
	}
	if tree.kind != mapNode && tree.kind != nullNode {
		scope{loader: l}.mismatch(tree, `a map with keys such as "packages"`)
		return nil
	}
	return tree
}

// otherUserData recognises the formats that cloud-init takes beside cloud-config.
func otherUserData(text string) (kind, advice string) {
	starts := func(pattern string) bool { return regexp.MustCompile(`(?i)\A\s*(?:` + pattern + `)`).MatchString(text) }
	switch {
	case starts(`#!|#cloud-boothook`):
		return "a shell script", `run it from "runcmd", or as a shell step`
	case starts(`## *template: *jinja`):
		return "a jinja template", "write it as a map in the machinefile, where ${machine:name} works"
	case starts(`#include|#part-handler|#cloud-config-|content-type:|mime-version:`):
		return "user data of another format", "give the cloud-config itself"
	}
	return "", ""
}

package evidence

import (
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"

	"mctl/pkg/model"
	"mctl/pkg/state"
)

var jinja = regexp.MustCompile(`(?s)\{\{.*?\}\}|\{%.*?%\}`)

// RememberVault is Remember for what Ansible has decrypted: a file of variables, one value, or any other file.
func RememberVault(dir state.Dir, plaintext []byte) error {
	return Remember(dir, Fingerprints(inVault(plaintext)))
}

func inVault(plaintext []byte) (secrets []model.Secret) {
	add := func(name, value string) {
		secrets = append(secrets, model.Secret{Name: name, Value: value})
		// Ansible fills a template in, and only the text around its expressions stays as it is.
		for _, part := range jinja.Split(value, -1) {
			if part != value && isDistinctive(part) {
				secrets = append(secrets, model.Secret{Name: name, Value: part})
			}
		}
	}
	var walk func(name string, n *yaml.Node)
	walk = func(name string, n *yaml.Node) {
		if n.Kind == yaml.ScalarNode {
			add(name, n.Value)
		}
		for i, inner := range n.Content {
			if n.Kind != yaml.MappingNode {
				walk(name, inner)
			} else if i%2 == 1 {
				walk(n.Content[i-1].Value, inner)
			}
		}
	}
	var document yaml.Node
	hasVariables := yaml.Unmarshal(plaintext, &document) == nil && len(document.Content) > 0 && document.Content[0].Kind == yaml.MappingNode
	if hasVariables {
		walk("", &document)
	}
	// A single value may look like YAML, but unlike a file it does not end in a newline.
	if !hasVariables || !strings.HasSuffix(string(plaintext), "\n") {
		add("", string(plaintext))
	}
	return secrets
}

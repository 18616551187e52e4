package machinefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns ` (did you mean "x"?)` for the known word that word is most
// likely a typo of, or "" if none is close.
func Suggest(word string, known []string) string {
	return didYouMean(closest(word, known))
}

func didYouMean(word string) string {
	if word == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %s?)", quote(word))
}

func closest(word string, known []string) string {
	word = strings.ToLower(word)
	best, bestDistance := "", min(max(len(word)/3, 1), 3)+1
	for _, candidate := range known {
		if len(word) > 2*maxNameLength || max(len(word)-len(candidate), len(candidate)-len(word)) >= bestDistance {
			continue
		}
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		if distance == 2 && sameLetters(word, lower) {
			distance = 1 // two swapped letters are one typo
		}
		if distance < bestDistance && distance < len(word) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

func sameLetters(a, b string) bool {
	x, y := []rune(a), []rune(b)
	slices.Sort(x)
	slices.Sort(y)
	return slices.Equal(x, y)
}

// keyAliases maps what other tools call a key to what mctl calls it.
var keyAliases = map[string]string{
	"box": "image",
	"ram": "memory", "mem": "memory",
	"cores": "cpus", "vcpu": "cpus", "vcpus": "cpus",
	"vms": "machines", "nodes": "machines",
	"replicas":     "count",
	"subnet":       "cidr",
	"address":      "ip",
	"username":     "user",
	"provisioners": "provision", "provisioning": "provision",
	"raw_arguments": "raw_args", "args": "raw_args",
	"galaxy_role_file": "galaxy", "requirements": "galaxy",
	"inventory": "inventories", "inventory_path": "inventories",
	"playbook_command": "command",
}

// intendedKey returns the known key that word is an alias or a typo of, or "".
func intendedKey(word string, known []string) string {
	if key := keyAliases[strings.ToLower(word)]; slices.Contains(known, key) {
		return key
	}
	return closest(word, known)
}

// extensionPrefix marks the top-level keys that are the user's own.
const extensionPrefix = "x-"

// reportUnknownKey reports an entry of the map n whose key is not among the known ones.
func (s scope) reportUnknownKey(n *node, e entry, known []string) {
	topLevel := n == s.root
	if topLevel && strings.HasPrefix(e.key, extensionPrefix) {
		return
	}
	hint := didYouMean(intendedKey(e.key, known))
	switch {
	case hint != "":
	case topLevel && slices.ContainsFunc(s.machineReader.shape.keys, func(k keyDoc) bool { return k.name == e.key }):
		hint = "; it belongs under defaults or under a machine"
	default:
		hint = "; the keys here are " + strings.Join(known, ", ")
	}
	s.addf(e.at, "unknown key %s%s", quote(e.key), hint)
}

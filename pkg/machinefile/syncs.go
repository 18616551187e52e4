package machinefile

import (
	"errors"
	"fmt"
	"path"
)

func parseGuestFolder(text string) (string, error) {
	if err := checkLabel(text); err != nil {
		return "", err
	}
	if !path.IsAbs(text) {
		return "", fmt.Errorf(`%s must be an absolute path, starting with "/"`, quote(text))
	}
	folder := path.Clean(text)
	if folder == "/" {
		return "", errors.New("the guest's root cannot be synced; choose a folder in it")
	}
	return folder, nil
}

func resolveSyncs(s scope, _ *node, specs []syncSpec) []Sync {
	var syncs []Sync
	taken := nameSet{}
	for _, spec := range specs {
		for _, key := range []string{"exclude", "delete"} {
			if spec.Type == VirtioFS && spec.node.get(key) != nil {
				s.addf(spec.node.at(key), "%q is for rsync; virtiofs shows the guest the folder as it is", key)
			}
		}
		if spec.To != "" && taken[spec.To] {
			s.addf(spec.node.at("to"), "another folder is already synced to %s", quote(spec.To))
		}
		taken[spec.To] = true
		syncs = append(syncs, spec.Sync)
	}
	return syncs
}

package incus

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
)

// A cloud image gets its private host keys from its user data, which every user of the project can
// read. So the keys are taken out again once the guest has stored them.

const (
	userDataKey = "cloud-init.user-data"
	// metaDataKey has mctl's instance id for cloud-init. That overrides the one of Incus, which changes
	// with the user data and would make the next boot a first one.
	metaDataKey = "user.meta-data"
)

// forgetHostKeys also cleans the checkpoints that earlier releases have saved.
func (l lab) forgetHostKeys(ctx context.Context, m model.Spec) error {
	if m.Image.Native { // it gets its keys through the agent
		return nil
	}
	err := l.e.api.Do(ctx, l.member(m), func(ctx context.Context) error { return l.e.update(ctx, l.name(m), removeHostKeys) })
	l.e.checkpointsCleaned.Do(func() { err = cmp.Or(err, l.e.cleanCheckpoints(ctx)) })
	return err
}

func (e *Engine) cleanCheckpoints(ctx context.Context) error {
	instances, err := e.instances(ctx)
	for _, i := range instances {
		if _, has := withoutHostKeys(i.Config[userDataKey]); !has || i.Config[checkpointKey] == "" {
			continue
		}
		if err := e.api.Do(ctx, e.location(i.Name), func(ctx context.Context) error { return e.update(ctx, i.Name, removeHostKeys) }); err != nil && !api.IsNotFound(err) {
			return err
		}
	}
	return err
}

func removeHostKeys(s *api.Settings) {
	if text, had := withoutHostKeys(s.Config[userDataKey]); had && strings.Contains(s.Config[metaDataKey], "instance-id:") {
		s.Config[userDataKey] = text
	}
}

// withoutHostKeys returns user data that leaves a guest the keys that it has, also after `cloud-init clean`.
func withoutHostKeys(userData string) (text string, had bool) {
	const header = "#cloud-config\n"
	var document yaml.Node
	if yaml.Unmarshal([]byte(strings.TrimPrefix(userData, header)), &document) != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return userData, false
	}
	config := document.Content[0]
	var kept []*yaml.Node
	for pair := range slices.Chunk(config.Content, 2) {
		switch pair[0].Value {
		case "ssh_keys":
			had = true
			continue
		case "ssh_deletekeys":
			pair[1].Value = "false"
		}
		kept = append(kept, pair...)
	}
	config.Content = kept
	changed, _ := yaml.Marshal(config) // it came from YAML
	return header + string(changed), had
}

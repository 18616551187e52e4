package guest

import (
	"slices"

	"mctl/pkg/model"
	"mctl/pkg/yaml11"

	"gopkg.in/yaml.v3"
)

// cloudConfig returns our user data with the user's merged over it.
func (g Guest) cloudConfig() ([]byte, error) {
	userData, err := g.userData()
	if err != nil {
		return nil, err
	}
	return withUsersOwn(userData, g.CloudInit)
}

func withUsersOwn[Data userData | nativeUserData](data Data, own model.Vars) ([]byte, error) {
	var ours yaml.Node
	if err := ours.Encode(data); err != nil {
		return nil, err
	}
	if len(own) > 0 {
		theirs, err := yaml11.Node(own)
		if err != nil {
			return nil, err
		}
		merge(&ours, theirs)
	}
	text, err := yaml.Marshal(&ours)
	return append([]byte("#cloud-config\n"), text...), err
}

// merge joins maps by key and appends to lists. Anything else replaces.
func merge(into, from *yaml.Node) {
	switch {
	case into.Kind == yaml.MappingNode && from.Kind == yaml.MappingNode:
		values := map[string]*yaml.Node{}
		for pair := range slices.Chunk(into.Content, 2) {
			values[pair[0].Value] = pair[1]
		}
		for pair := range slices.Chunk(from.Content, 2) {
			if value := values[pair[0].Value]; value != nil {
				merge(value, pair[1])
			} else {
				into.Content = append(into.Content, pair...)
			}
		}
	case into.Kind == yaml.SequenceNode && from.Kind == yaml.SequenceNode:
		into.Content = append(into.Content, from.Content...)
	case into.Kind == yaml.SequenceNode && from.ShortTag() == "!!null":
	case into.Kind == yaml.SequenceNode: // one item may stand alone
		into.Content = append(into.Content, from)
	default:
		*into = *from
	}
}

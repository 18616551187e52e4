package hypervisor

import (
	"encoding/xml"
	"fmt"
	"strings"
)

const (
	namespace      = "urn:mctl"
	metadataFormat = 1
)

// An Owner is an engine.Label as libvirt has it. Domains and networks carry it as metadata, and
// volumes in their names.
type Owner struct {
	ID       string `xml:"id,attr"`
	Slug     string `xml:"slug,attr"`
	Client   string `xml:"client,attr"`
	Path     string `xml:"path,attr"`
	Storage  string `xml:"pool,attr"`
	User     string `xml:"user,attr,omitempty"`
	Mount    string `xml:"mount,attr,omitempty"`
	Disk     string `xml:"disk,attr,omitempty"`
	Instance string `xml:"instance,attr,omitempty"`
}

// Name returns what libvirt calls the lab's machine or network of that name.
func (o Owner) Name(name string) string {
	lab := "mctl-" + o.Slug + "-" + o.ID
	if name == "" {
		return lab
	}
	return lab + "-" + name
}

// Volume returns the name of one of a machine's volumes. No machine's name has
// a plus sign, so the parts cannot be confused.
func (o Owner) Volume(machine, part string) string { return o.Name(machine) + "+" + part }

// MachineOf returns whose volume this is, if it is the lab's.
func (o Owner) MachineOf(volume string) (machine string, ours bool) {
	rest, ours := strings.CutPrefix(volume, o.Name("")+"-")
	machine, _, found := strings.Cut(rest, "+")
	return machine, ours && found
}

// metadata is the element that marks a domain or network as mctl's.
type metadata struct {
	XMLName xml.Name
	Format  int    `xml:"format,attr"`
	Name    string `xml:"name,attr"` // the machine's or network's, in its lab
	Owner
}

func (o Owner) metadata(space, name string) (string, error) {
	data, err := xml.Marshal(metadata{xml.Name{Space: space, Local: "lab"}, metadataFormat, name, o})
	return string(data), err
}

// parseMetadata finds mctl's element among those in a metadata section. libvirt
// strips the namespace from an element that was asked for by it.
func parseMetadata(elements, space string) (m metadata, found bool) {
	var section struct {
		Elements []metadata `xml:"lab"`
	}
	if xml.Unmarshal([]byte("<metadata>"+elements+"</metadata>"), &section) != nil {
		return metadata{}, false
	}
	for _, m := range section.Elements {
		if (m.XMLName.Space == space || m.XMLName.Space == namespace) && m.ID != "" {
			return m, true
		}
	}
	return metadata{}, false
}

// usable refuses an object that a newer mctl made.
func (m metadata) usable() error {
	if m.Format > metadataFormat {
		return fmt.Errorf("%s has metadata of format %d, and this mctl reads up to %d: upgrade mctl", m.Owner.Name(m.Name), m.Format, metadataFormat)
	}
	return nil
}

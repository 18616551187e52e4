package api

import "time"

// These have the fields of Incus's objects that mctl uses, under the API's names.

// Config holds an object's settings.
type Config map[string]string

// A Device has the settings of one of an instance's devices.
type Device map[string]string

// A Server is one daemon.
type Server struct {
	Auth        string `json:"auth"`
	Config      Config `json:"config"`
	Environment struct {
		Name          string   `json:"server_name"`
		Version       string   `json:"server_version"`
		Clustered     bool     `json:"server_clustered"`
		Driver        string   `json:"driver"` // such as "lxc | qemu"
		Architectures []string `json:"architectures"`
	} `json:"environment"`
}

// A Project has its own instances, and may have its own networks and limits.
type Project struct {
	Config Config `json:"config"`
}

// A Member is one daemon of a cluster.
type Member struct {
	Name         string   `json:"server_name"`
	URL          string   `json:"url"`
	Status       string   `json:"status"`
	Architecture string   `json:"architecture"`
	Groups       []string `json:"groups"`
	Config       Config   `json:"config"`
}

// Two of a member's statuses. One that is evacuated is neither.
const (
	Online  = "Online"
	Offline = "Offline"
)

// Resources are a member's hardware.
type Resources struct {
	CPU struct {
		Total int `json:"total"`
	} `json:"cpu"`
	Memory Space `json:"memory"`
}

// Space is memory or storage, in bytes.
type Space struct {
	Total int64 `json:"total"`
	Used  int64 `json:"used"`
}

// A Pool holds instances' disks.
type Pool struct {
	Name   string `json:"name"`
	Driver string `json:"driver"`
	Config Config `json:"config"`
}

// PoolResources say how full a pool is on one member.
type PoolResources struct {
	Space Space `json:"space"`
}

// Settings are the part of an instance that can be changed.
type Settings struct {
	Architecture string            `json:"architecture,omitempty"`
	Description  string            `json:"description"`
	Config       Config            `json:"config"`
	Devices      map[string]Device `json:"devices"`
	Profiles     []string          `json:"profiles"`
}

// An Instance is a container or a VM. Of one on a member that is offline, a list has no Settings.
type Instance struct {
	Settings
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	Location string    `json:"location"`
	Created  time.Time `json:"created_at"`
	LastUsed time.Time `json:"last_used_at"`
}

// A NewInstance asks for one.
type NewInstance struct {
	Settings
	Name   string `json:"name"`
	Type   string `json:"type"`
	Source Source `json:"source"`
}

// A Source is what an instance or an image is made from.
type Source struct {
	Type        string `json:"type"`
	Fingerprint string `json:"fingerprint,omitempty"`
	// These are for a copy.
	Instance     string `json:"source,omitempty"`
	InstanceOnly bool   `json:"instance_only,omitempty"`
	// These are for an image of another server.
	Mode        string `json:"mode,omitempty"`
	Server      string `json:"server,omitempty"`
	Protocol    string `json:"protocol,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	Alias       string `json:"alias,omitempty"`
	ImageType   string `json:"image_type,omitempty"`
}

// An Action changes an instance's state.
type Action struct {
	Action  string `json:"action"`
	Force   bool   `json:"force"`
	Timeout int    `json:"timeout"` // in seconds
}

// InstanceState is what an instance uses.
type InstanceState struct {
	// Processes is -1 for a VM whose agent does not answer.
	Processes int64 `json:"processes"`
	Disks     map[string]struct {
		Usage int64 `json:"usage"`
	} `json:"disk"`
	NICs map[string]NetworkState `json:"network"`
}

// A Snapshot has the settings that its instance had.
type Snapshot struct {
	Name   string `json:"name"`
	Config Config `json:"config,omitempty"`
}

// A Profile is a named set of settings.
type Profile struct {
	Name        string            `json:"name,omitempty"`
	Description string            `json:"description,omitempty"`
	Config      Config            `json:"config"`
	Devices     map[string]Device `json:"devices,omitempty"`
}

// A Network is one that Incus manages, or an interface of the host.
type Network struct {
	Name        string   `json:"name"`
	Type        string   `json:"type"`
	Description string   `json:"description"`
	Config      Config   `json:"config"`
	Managed     bool     `json:"managed,omitempty"`
	Status      string   `json:"status,omitempty"`
	UsedBy      []string `json:"used_by,omitempty"`
}

// NetworkState is an interface of a member or of a guest.
type NetworkState struct {
	MTU       int       `json:"mtu"`
	Addresses []Address `json:"addresses"`
}

// An Address is one of an interface.
type Address struct {
	Address string `json:"address"`
	Netmask string `json:"netmask"` // the prefix's length
}

// An ACL filters what enters and leaves the networks that name it.
type ACL struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Ingress     []Rule `json:"ingress"`
	Egress      []Rule `json:"egress"`
}

// A Rule is a line of an ACL.
type Rule struct {
	Action      string `json:"action"`
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
	State       string `json:"state"`
}

// An Image is one in Incus's store.
type Image struct {
	Fingerprint string    `json:"fingerprint"`
	Type        string    `json:"type"`
	Size        int64     `json:"size"`
	Properties  Config    `json:"properties"`
	Aliases     []Alias   `json:"aliases"`
	Created     time.Time `json:"created_at"`
}

// An Alias names an image.
type Alias struct {
	Target string `json:"target"`
}

package state

import "encoding/json"

// UnmarshalJSON also reads the sites of the first two releases, which name the daemon's folder only among libvirt's data.
func (s *Site) UnmarshalJSON(text []byte) error {
	type plain Site // without this method
	var old struct{ Session struct{ Data string } }
	_ = json.Unmarshal(text, &old) // another engine's data may have any form
	s.Home = old.Session.Data
	return json.Unmarshal(text, (*plain)(s))
}

// UnmarshalJSON also reads the records of the first two releases, in .mctl/ and in snapshots. Those
// have the engines' data among the other fields.
func (m *Machine) UnmarshalJSON(text []byte) error {
	type plain Machine // without this method
	var stored struct {
		plain
		SSHPort       int `json:"ssh_port"`
		OtherSSHPorts []struct {
			Guest    uint16 `json:"guest"`
			Loopback int    `json:"loopback"`
		} `json:"other_ssh_ports"`
		Member string         `json:"member"`
		MTUs   map[string]int `json:"mtus"`
	}
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	*m = Machine(stored.plain)
	loopback := map[uint16]int{}
	if stored.SSHPort != 0 {
		loopback[22] = stored.SSHPort
	}
	for _, port := range stored.OtherSSHPorts {
		m.OtherSSHPorts = append(m.OtherSSHPorts, port.Guest)
		if port.Loopback != 0 {
			loopback[port.Guest] = port.Loopback
		}
	}
	var err error
	if len(loopback) > 0 || stored.Member != "" || len(stored.MTUs) > 0 {
		m.Private, err = json.Marshal(struct {
			Loopback map[uint16]int `json:"loopback,omitempty"`
			Member   string         `json:"member,omitempty"`
			MTUs     map[string]int `json:"mtus,omitempty"`
		}{loopback, stored.Member, stored.MTUs})
	} else if m.Private != nil {
		m.Private, err = json.Marshal(m.Private) // without the file's indentation, so that equal data has equal bytes
	}
	return err
}

package machinefile

import (
	"fmt"

	"mctl/pkg/yaml11"
)

const template = `# Check this file with "mctl validate", and boot it with "mctl up".
version: 1

defaults:
  image: %s
  cpus: 1
  memory: 1GiB

machines:
  machine:
    count: 2 # machine1 and machine2, in the group "machine"

# Once every machine is ready, one Ansible run covers them all.
# provision:
#   - ansible:
#       playbook: site.yml
`

// Template returns the short, commented machinefile that `mctl init` writes.
func Template(image string) []byte {
	return fmt.Appendf(nil, template, yaml11.Scalar(Escape(image)))
}

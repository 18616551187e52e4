package machinefile

import "strconv"

// resolveDisks gives a disk without a serial number that of its place in the list.
func resolveDisks(s scope, n *node, specs []diskSpec) []Disk {
	if len(specs) > maxDisks {
		s.addf(&n.place, "%d disks are more than the limit of %d", len(specs), maxDisks)
		return nil
	}
	var disks []Disk
	taken := nameSet{}
	for i, d := range specs {
		if !d.node.hasKey("serial") {
			d.Serial = "disk" + strconv.Itoa(i+1)
		}
		if d.Serial != "" && taken[d.Serial] {
			s.addf(d.node.at("serial"), "another disk already has the serial number %s", quote(d.Serial))
		}
		taken[d.Serial] = true
		disks = append(disks, d.Disk)
	}
	return disks
}

package fakevirt

import "strings"

// Freeze has the running guests whose names end so trap on a breakpoint for as
// long as their process lasts.
func (d *Daemon) Freeze(suffix string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, dom := range d.domains {
		if dom.guest != nil && strings.HasSuffix(dom.def.Name, suffix) {
			dom.guest.frozen = true
			dom.guest.hangUp()
		}
	}
}

// describeCPU answers the monitor's two commands that show where a guest's CPU is.
func (g *guest) describeCPU(command string) string {
	at := "ffffffff819fd497"
	if g.frozen {
		at = "ffffffff81c00ba0"
	}
	return map[string]string{
		"info registers -a":         "RIP=" + at + " RFL=00000093\r\nIDT=     fffffe0000000000 00000fff\r\n",
		"x /2gx 0xfffffe0000000030": "fffffe0000000030: 0x81c0ee0000100ba0 0x00000000ffffffff\r\n",
	}[command]
}

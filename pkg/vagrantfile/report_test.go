package vagrantfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestALargeFileGivesAShortReportWithWhatStopsTheLabFirst(t *testing.T) {
	file := "Vagrant.configure(2) do |c|\nc.vm.box = 'example/base'\nc.vm.box_check_update = false\nc.vm.synced_folder '.', '/vagrant', disabled: true\n"
	for i := range 120 {
		file += fmt.Sprintf("c.vm.define('m%d') { |m| m.vm.provider(:libvirt) { |v| v.video_type = 'qxl'; v.option%[1]d = 1 } }\n", i)
	}
	result, err := projectOf(t, file+"c.vm.provision :puppet\nend").translate(t)
	if err != nil {
		t.Fatal(err)
	}
	const want = `[{What will not work until it is fixed: [Vagrantfile:125: the provisioner puppet has no equivalent: do its work in a shell or Ansible step]} ` +
		`{What was left out, or works differently: [Vagrantfile:5,6,7,8,9 and 115 more: libvirt.option0 has no equivalent; ` +
		`likewise libvirt.video_type, libvirt.option1, libvirt.option2, libvirt.option3, libvirt.option4 and 115 more]}]`
	if got := fmt.Sprint(Report(result.Notes, false)); got != want {
		t.Errorf("got %s", got)
	}
	if full := fmt.Sprint(Report(result.Notes, true)); !strings.Contains(full, "option119 has no") || !strings.Contains(full, "box_check_update is not needed") {
		t.Errorf("the full report is %s", full)
	}
}

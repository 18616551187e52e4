package hypervisor

import (
	"fmt"
	"strings"
	"testing"

	"mctl/pkg/ssh"
)

func TestAURIIsReadAndWrittenBackTheSame(t *testing.T) {
	for uri, want := range map[string]Address{
		"qemu:///system":  {Backend: System},
		"qemu:///session": {Backend: Rootless},
		"qemu:///system?socket=/tmp/a%26b%2B%C3%A9":       {Backend: System, Socket: "/tmp/a&b+é"},
		"qemu+ssh://big/system":                           {Backend: Remote, Jump: ssh.Jump{Host: "big"}},
		"qemu+ssh://ada%40corp@big.test:2222/system":      {Backend: Remote, Jump: ssh.Jump{User: "ada@corp", Host: "big.test", Port: 2222}},
		"qemu+ssh://[fe80::1%25eth0]:22/system?socket=/s": {Backend: Remote, Jump: ssh.Jump{Host: "fe80::1%eth0", Port: 22}, Socket: "/s"},
	} {
		equal(t, must(ParseURI(uri)), want)
		equal(t, want.String(), uri)
	}
	equal(t, must(ParseURI("qemu+unix:///system")), Address{Backend: System})
}

func TestAnUnusableURIIsRefusedWithItsReason(t *testing.T) {
	const forms = "write qemu:///system, qemu:///session or qemu+ssh://USER@HOST/system"
	for uri, want := range map[string]string{
		"": forms, "system": forms, "qemu://system": forms, "xen:///system": forms, "qemu+tcp://big/system": forms,
		"qemu://big/system": forms, "qemu+ssh:///system": forms, "qemu+ssh://big/session": forms, "qemu+ssh://big:port/system": forms,
		"qemu+ssh://a%0Ab@big/system":       "holds white space",
		"qemu+ssh://::1/system":             "an IPv6 address goes in brackets",
		"qemu+ssh://big/system?keyfile=/k":  `parameter "keyfile" is not supported`,
		"qemu+ssh://ada:hunter2@big/system": "it holds a password",
	} {
		if _, err := ParseURI(uri); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q gave %v", uri, err)
		}
	}
}

func TestAMalformedQueryOrPortIsRefused(t *testing.T) {
	for _, uri := range []string{"qemu:///system?socket=/a;b", "qemu:///system?socket=/100%/s", "qemu+ssh://big:99999/system"} {
		if a, err := ParseURI(uri); err == nil {
			t.Errorf("%s gave %#v", uri, a)
		}
	}
}

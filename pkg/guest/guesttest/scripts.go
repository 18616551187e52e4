package guesttest

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// mctl's own scripts need a kernel, NICs and an init of their own, so a guest only reads their inputs.

// word returns the shell word that text begins with, and what follows it.
func word(text string) (value, rest string) {
	var b strings.Builder
	for text != "" && text[0] != ' ' && text[0] != '\n' {
		if quote := text[:1]; quote == `'` || quote == `"` {
			var quoted string
			quoted, text, _ = strings.Cut(text[1:], quote)
			b.WriteString(quoted)
		} else {
			b.WriteByte(text[0])
			text = text[1:]
		}
	}
	return b.String(), text
}

// input returns the value that a script gives a variable.
func input(script, name string) (value string, given bool) {
	_, rest, given := strings.Cut(script, "\n"+name+"=")
	value, _ = word(rest)
	return value, given
}

// SetUp does what a set-up script would.
func (f Files) SetUp(script string) {
	for name, file := range map[string]string{
		"HOST_NAME": "/etc/hostname", "HOSTS": "/etc/hosts", "NICS": nicsFile, "NICS6": nics6File, "CLIENT_PUBLIC": authorizedFile, "HOST_PRIVATE": hostKeyFile,
		"PARKED": MailboxFile,
	} {
		if value, given := input(script, name); given {
			f[file] = value + "\n"
		}
	}
	for line := range strings.Lines(script) {
		if stamp, found := strings.CutPrefix(line, "stamp "); found {
			part, value, _ := strings.Cut(stamp, " ")
			f[stampFiles+part] = value
		}
	}
}

// BecomeClone does what a parked guest would with the content of its mailbox, and reports whether that was a clone's script.
func (f Files) BecomeClone(mailbox string) bool {
	if !strings.HasPrefix(mailbox, "# mctl: clone\n") {
		return false
	}
	sed, _ := input(mailbox, "RENAME")
	for command := range strings.SplitSeq(strings.ReplaceAll(sed, `\`, ""), ";") {
		if parts := strings.Split(command, "/"); len(parts) == 4 {
			f[nicsFile] = strings.ReplaceAll(f[nicsFile], parts[1], parts[2])
		}
	}
	if id, given := input(mailbox, "NEW_ID"); given {
		f[instanceFile] = id
	}
	f.SetUp(mailbox)
	return true
}

func (f Files) rekey(script string) {
	old, _ := input(script, "OLD_KEY")
	replacement, _ := input(script, "NEW_KEY")
	f[authorizedFile] = strings.ReplaceAll(f[authorizedFile], old, replacement)
}

const stampFiles, nics6File = "/etc/mctl-", nicsFile + "6"

// probe prints what the probe script would.
func (s Server) probe() string {
	if time.Now().Before(s.Settled) {
		return "busy cloud-init\n"
	}
	var out strings.Builder
	for file, content := range s.Files {
		if part, found := strings.CutPrefix(file, stampFiles); found {
			fmt.Fprintf(&out, "stamp %s %s", part, content)
		}
	}
	for nic := range strings.FieldsSeq(s.Files[nicsFile] + " " + s.Files[nics6File]) {
		mac, address, _ := strings.Cut(nic, "=")
		if i := slices.Index(s.MACs, mac); i >= 0 {
			fmt.Fprintf(&out, "link eth%d %s\n%[1]d: eth%[1]d inet %[3]s\n", i, mac, address)
		}
	}
	return out.String()
}

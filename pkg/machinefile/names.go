package machinefile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	maxNameLength     = 63
	maxHostnameLength = 64 // the kernel's limit
	maxDomainLength   = 253
	maxBridgeLength   = 15
	maxUserLength     = 32
	maxSerialLength   = 20 // what virtio passes to the guest
)

var (
	wordForm     = regexp.MustCompile(`^\w[\w.-]*$`)
	serialForm   = regexp.MustCompile(`^[\w-]+$`)
	variableForm = regexp.MustCompile(`^\w+$`)
	dnsLabelForm = regexp.MustCompile(`^[[:alnum:]]([[:alnum:]-]*[[:alnum:]])?$`)
)

// checkWord accepts what is safe as a file name, a command's argument, a Host
// in ssh_config and a host in an Ansible pattern.
func checkWord(noun, word string, most int) error {
	if !wordForm.MatchString(word) {
		return fmt.Errorf(`%s is not a valid %s: use a-z, A-Z, 0-9, "-", "_" and ".", and do not start with "-" or "."`, quote(word), noun)
	}
	if len(word) > most {
		return fmt.Errorf("%s is too long for a %s: it has %d characters, and the limit is %d", quote(word), noun, len(word), most)
	}
	return nil
}

func checkName(name string) error { return checkWord("name", name, maxNameLength) }

func checkBridge(name string) error { return checkWord("bridge name", name, maxBridgeLength) }

func checkInterface(name string) error {
	// The kernel refuses all and default, and `ip` takes a number for a NIC's index.
	if slices.Contains([]string{"lo", "all", "default"}, name) || name != "" && unicode.IsDigit(rune(name[0])) {
		return fmt.Errorf("a NIC cannot be called %s: choose a name such as eth1", quote(name))
	}
	return checkWord("NIC name", name, maxBridgeLength)
}

func checkUser(name string) error { return checkWord("user name", name, maxUserLength) }

func checkCPUModel(name string) error { return checkWord("CPU model", name, maxNameLength) }

func checkSerial(serial string) error {
	if !serialForm.MatchString(serial) || len(serial) > maxSerialLength {
		return fmt.Errorf(`%s is not a valid serial number: use 1 to %d of a-z, A-Z, 0-9, "-" and "_"`, quote(serial), maxSerialLength)
	}
	return nil
}

func checkVariableName(name string) error {
	if !variableForm.MatchString(name) || unicode.IsDigit(rune(name[0])) {
		return fmt.Errorf(`%s is not a valid name for an environment variable: use a-z, A-Z, 0-9 and "_", and do not start with a digit`, quote(name))
	}
	return nil
}

// checkArgument accepts what a process can be given.
func checkArgument(text string) error {
	if strings.ContainsRune(text, 0) {
		return errors.New("must not contain a NUL character")
	}
	return nil
}

func checkCommand(text string) error { return cmp.Or(notBlank(text), checkArgument(text)) }

// checkInventoryName checks the name of a machine or a group.
func checkInventoryName(name string) error {
	if slices.Contains([]string{allGroup, "ungrouped", "localhost"}, strings.ToLower(name)) {
		return fmt.Errorf("the name %s has a meaning of its own in Ansible; choose another", quote(name))
	}
	return checkName(name)
}

func checkHostname(name string) error {
	if strings.EqualFold(name, "localhost") {
		return fmt.Errorf("the hostname %s always means the loopback address; choose another", quote(name))
	}
	return checkDNSName("hostname", name, maxHostnameLength)
}

func checkDomain(name string) error { return checkDNSName("domain", name, maxDomainLength) }

func checkDNSName(noun, name string, most int) error {
	if len(name) > most {
		return fmt.Errorf("%s is too long for a %s: the limit is %d characters", quote(name), noun, most)
	}
	for label := range strings.SplitSeq(name, ".") {
		if !dnsLabelForm.MatchString(label) || len(label) > maxNameLength {
			return fmt.Errorf(`%s is not a valid %s: between dots, use up to 63 of a-z, A-Z, 0-9 and "-", with no "-" at either end`, quote(name), noun)
		}
	}
	return nil
}

// checkLabel accepts free text of one line.
func checkLabel(text string) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%s must be one line, without control characters", quote(text))
	}
	return notBlank(text)
}

func checkStepName(name string) error {
	if strings.Contains(name, ",") {
		return fmt.Errorf("%s has a comma, which separates the names in --provision-with", quote(name))
	}
	return checkLabel(name)
}

package ansible

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/machinefile"
)

// shortFlags matches combined short options that take no value, such as the -vv in -vvl.
const shortFlags = `-[bCDJkKv]*`

// arguments returns ansible-playbook's command line, without the command.
func (r Run) arguments(work workspace) []string {
	var args []string
	// The user's come after the machines, so that they can add them to groups of their own.
	for _, path := range slices.Concat([]string{work.defaults, r.Inventory}, work.varsSources, r.Inventories) {
		if path != "" {
			args = append(args, "--inventory", path)
		}
	}
	if work.extraVars != nil {
		args = append(args, "--extra-vars", "@"+work.extraVarsPath)
	}
	args = slices.Concat(args, stepOptions(r.Ansible), r.Playbooks)

	options, operands := splitOptions(r.userArgs())
	args = append(args, options...)
	if r.Limit != nil {
		// The last --limit counts, so this one holds however the user spelled
		// theirs.
		args = append(args, "--limit="+r.limitPattern(options))
	}
	return append(args, operands...)
}

// userArgs returns the arguments that the user passes directly to Ansible.
func (r Run) userArgs() []string { return slices.Concat(r.RawArgs, r.Args) }

// stepOptions attaches each value to its option, where a leading "-" is harmless.
func stepOptions(step machinefile.Ansible) []string {
	var args []string
	add := func(prefix string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, prefix+value)
			}
		}
	}
	add("--extra-vars=@", step.ExtraVarsFile)
	add("--tags=", step.Tags...)
	add("--skip-tags=", step.SkipTags...)
	add("--start-at-task=", step.StartAtTask)
	add("--become-user=", step.BecomeUser)
	add("--vault-password-file=", step.VaultPasswordFile)
	for _, id := range step.VaultIDs {
		// Ansible takes what precedes the first @ for the label, in a path too.
		if id.Label != "" || strings.Contains(id.Source, "@") {
			add("--vault-id="+id.Label+"@", id.Source)
		} else {
			add("--vault-id=", id.Source)
		}
	}
	add("-", strings.Repeat("v", step.Verbose))
	if step.Become {
		args = append(args, "--become")
	}
	switch {
	case step.AskVaultPass && step.VaultPasswordFile != "":
		// Ansible refuses --ask-vault-pass beside a password file.
		add("--vault-id=", machinefile.VaultPrompt)
	case step.AskVaultPass:
		args = append(args, "--ask-vault-pass")
	}
	return args
}

// splitOptions cuts args before a "--", after which nothing is an option.
func splitOptions(args []string) (options, operands []string) {
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i:]
	}
	return args, nil
}

// lastValue returns the value of the last option whose name matches the
// regular expression, whether the value is attached or follows.
func lastValue(args []string, name string) (value string, found bool) {
	option := regexp.MustCompile(`(?s)^(?:` + name + `)(.*)$`)
	for i, arg := range args {
		match := option.FindStringSubmatch(arg)
		switch {
		case match == nil:
		case match[1] != "":
			value, found = strings.TrimPrefix(match[1], "="), true
		case i+1 < len(args):
			value, found = args[i+1], true
		}
	}
	return value, found
}

// Prompts reports whether the step's options make Ansible ask for a password.
func Prompts(step machinefile.Ansible) bool {
	asks := regexp.MustCompile(`(?m)^(?:--ask-|` + shortFlags + `[JkK]|--vault-id[=\n](?:.*@)?prompt$)`)
	return step.AskVaultPass ||
		slices.ContainsFunc(step.VaultIDs, func(id machinefile.VaultID) bool { return id.Source == machinefile.VaultPrompt }) ||
		asks.MatchString(strings.Join(step.RawArgs, "\n"))
}

// userLimit also knows the abbreviations of --limit, and -l at the end of
// combined options such as -vvl.
func userLimit(args []string) string {
	pattern, _ := lastValue(args, `--lim(?:it?)?|`+shortFlags+`l`)
	return pattern
}

// limitPattern returns a pattern for the hosts in r.Limit that also match the user's --limit, if any.
// Without one, mctl_localhost.py adds localhost for the plays that name it.
func (r Run) limitPattern(options []string) string {
	user := userLimit(options)
	_, byArgument := lastValue(options, `--inv[a-z-]*|`+shortFlags+`i`)
	otherInventories := byArgument || len(r.Inventories) > 0
	switch {
	case user == "":
		return strings.Join(r.Limit, ",")
	case otherInventories:
		quoted := make([]string, len(r.Limit))
		for i, host := range r.Limit {
			quoted[i] = regexp.QuoteMeta(host)
		}
		return commaSeparated(user) + ",&~(" + strings.Join(quoted, "|") + ")$"
	}
	// Unlike an intersection, this keeps a localhost that the user names.
	terms := []string{commaSeparated(user)}
	for _, host := range r.Hosts {
		if !slices.Contains(r.Limit, host) {
			terms = append(terms, "!"+host)
		}
	}
	return strings.Join(terms, ",")
}

// commaSeparated rewrites a:b as a,b. Ansible stops taking colons and spaces
// for separators once a pattern has a comma.
func commaSeparated(pattern string) string {
	if _, err := netip.ParseAddr(pattern); err == nil || strings.Contains(pattern, ",") {
		return pattern
	}
	return strings.Join(machinefile.HostPatternTerms(pattern), ",")
}

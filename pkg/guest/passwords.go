package guest

// A box's password is well known, and every user of the host can reach a guest's sshd. So a new
// guest stops taking passwords there, unless ssh.password_login asks for them.

const passwordsPart = "passwords"

// passwords returns the part that turns password logins on or off. A guest that mctl has set up
// without it is left alone, until the key asks for them.
func (g Guest) passwords(isNew bool) part {
	allow := ""
	if g.PasswordLogin {
		allow = "yes"
	}
	p := newPart(passwordsPart, "ALLOW", allow)
	p.empty, p.inherited = p.empty && !isNew, true
	return p
}

// passwordsAfterCloudInit returns the text that runs that part again after an ssh_pwauth in the
// image's own configuration. One in the machine's cloud_init is the user's wish, and stands.
func (g Guest) passwordsAfterCloudInit() string {
	if _, chosen := g.CloudInit["ssh_pwauth"]; chosen {
		return ""
	}
	return afterCloudInitModules(passwordsPart, "ssh_pwauth", g.passwords(true).text())
}

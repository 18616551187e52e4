package incus

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
)

// An address is what a URI says: a remote of the user's Incus client or the local daemon, and a project.
type address struct{ remote, project string }

// IsURI reports whether a URI is meant for this engine.
func IsURI(uri string) bool { return strings.HasPrefix(uri, "incus:") }

// URI returns that of a remote, or without one that of the local daemon.
func URI(remote string) string { return address{remote: remote}.String() }

// CleanURI returns a URI in the one spelling that mctl records, or why it cannot be used. The
// project is for a URI that names none.
func CleanURI(uri, project string) (string, error) {
	a, err := parseURI(uri)
	a.project = cmp.Or(a.project, project)
	return a.String(), err
}

// IsProjectOf reports whether a URI only adds a project to a daemon's URI, which names none.
func IsProjectOf(uri, daemon string) bool {
	a, err := parseURI(uri)
	return err == nil && URI(a.remote) == daemon
}

func parseURI(uri string) (a address, _ error) {
	rest, found := strings.CutPrefix(uri, "incus://")
	name, parameters, _ := strings.Cut(rest, "?")
	query, err := url.ParseQuery(parameters)
	a.remote, a.project = strings.TrimSuffix(name, "/"), query.Get("project")
	query.Del("project")
	if !found || err != nil || len(query) > 0 || strings.ContainsAny(a.remote, ":/@") {
		return a, fmt.Errorf("%q is not a URI of Incus: write incus:/// for this host, or incus://REMOTE with a name from `incus remote list`; ?project=NAME may follow", uri)
	}
	return a, nil
}

func (a address) String() string {
	uri := "incus://" + cmp.Or(a.remote, "/")
	if a.project != "" {
		uri += "?project=" + url.QueryEscape(a.project)
	}
	return uri
}

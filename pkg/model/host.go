package model

// HostName is what guests call the host that runs mctl.
const HostName = "host.mctl.internal"

// ProxyPort is where guests find the way to the proxy, at their host's address.
const ProxyPort = 13128

// A Proxy has the URLs of the proxies for HTTP and for HTTPS. Either may be empty, and may hold a password.
type Proxy struct{ HTTP, HTTPS string }

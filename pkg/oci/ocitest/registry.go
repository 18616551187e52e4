// Package ocitest starts Debian's docker-registry for a test, on loopback.
package ocitest

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"mctl/pkg/testenv"
)

// User is the one whom a Registry lets in.
const User = "tester"

// A Registry has TLS, and lets one user in by a password.
type Registry struct {
	// Host is its address, with the port.
	Host string
	// Dir has its certificate as ca.crt and the login as config.json. Every user can read those.
	Dir string
	// Password is that of User.
	Password string

	t         testing.TB
	login     string
	transport http.RoundTripper
}

// Start returns once the registry answers. It ends with the test.
func Start(t testing.TB) *Registry {
	t.Helper()
	testenv.Slow(t)
	dir, err := os.MkdirTemp("", "registry")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// This server lends its certificate, and a port that was free.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	r := &Registry{Host: lender.Listener.Addr().String(), Dir: dir, t: t, transport: lender.Client().Transport}
	t.Cleanup(lender.Client().CloseIdleConnections)
	r.Password = rand.Text()
	r.login = base64.StdEncoding.EncodeToString([]byte(User + ":" + r.Password))
	hash, hashErr := bcrypt.GenerateFromPassword([]byte(r.Password), bcrypt.MinCost)
	key, keyErr := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	r.check(errors.Join(hashErr, keyErr, os.Chmod(dir, 0o755)))
	r.write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	r.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	r.write("users", User+":"+string(hash)+"\n")
	r.write("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Host, r.login))
	r.write("registry.yml", fmt.Sprintf(`{version: 0.1, log: {level: error, accesslog: {disabled: true}}, storage: {filesystem: {rootdirectory: %[1]s/data}},
  auth: {htpasswd: {realm: test, path: %[1]s/users}},
  http: {addr: %[2]q, relativeurls: true, tls: {certificate: %[1]s/ca.crt, key: %[1]s/key.pem}}}`, dir, r.Host))
	server := exec.Command("docker-registry", "serve", filepath.Join(dir, "registry.yml"))
	if err := server.Start(); err != nil {
		t.Fatalf("%v: run `hack/setup test`", err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", r.Host)
		if err == nil {
			_ = conn.Close()
			return r
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func (r *Registry) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *Registry) write(name, content string) {
	r.check(os.WriteFile(filepath.Join(r.Dir, name), []byte(content), 0o644))
}

// Environ has the variables with which mctl trusts the registry, and logs in.
func (r *Registry) Environ() []string {
	return []string{"DOCKER_CONFIG=" + r.Dir, "SSL_CERT_FILE=" + filepath.Join(r.Dir, "ca.crt")}
}

// Getenv reads Environ.
func (r *Registry) Getenv(name string) string {
	return map[string]string{"DOCKER_CONFIG": r.Dir, "SSL_CERT_FILE": filepath.Join(r.Dir, "ca.crt")}[name]
}

// Behind returns the address of a server without TLS or a login, whose handler may pass a request on to the registry.
func (r *Registry) Behind(handle func(w http.ResponseWriter, request *http.Request, registry http.Handler)) string {
	proxy := &httputil.ReverseProxy{Transport: r.transport, Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(&url.URL{Scheme: "https", Host: r.Host})
		p.Out.Header.Set("Authorization", "Basic "+r.login)
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { handle(w, request, proxy) }))
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// Blobs returns the paths of the files in which the registry keeps its blobs and manifests.
func (r *Registry) Blobs() []string {
	paths, _ := filepath.Glob(filepath.Join(r.Dir, "data/docker/registry/v2/blobs/sha256/*/*/data"))
	return paths
}

// CopyTo has skopeo copy a repository's tag to another registry.
func (r *Registry) CopyTo(other *Registry, reference string) {
	r.t.Helper()
	policy := filepath.Join(r.Dir, "policy.json")
	r.write("policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	output, err := exec.Command("skopeo", "--policy", policy, "copy", "--all",
		"--src-cert-dir", r.Dir, "--src-authfile", filepath.Join(r.Dir, "config.json"),
		"--dest-cert-dir", other.Dir, "--dest-authfile", filepath.Join(other.Dir, "config.json"),
		"docker://"+r.Host+"/"+reference, "docker://"+other.Host+"/"+reference).CombinedOutput()
	if err != nil {
		r.t.Fatalf("skopeo: %v\n%s", err, output)
	}
}

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/model"
	"mctl/pkg/testenv"
)

func TestCloudConfigKeepsFloatsAndIndentedText(t *testing.T) {
	testenv.Slow(t)
	for _, value := range []any{1.0, 1e21, 1e-7, "<<", "\nlead", " a\nb\n", "\ta\nb", "\n", "a\u2028b\n", "a\u0085b"} {
		t.Run("", func(t *testing.T) {
			g := newGuest()
			g.CloudInit = model.Vars{"v": []any{value, map[string]any{"content": value}}}
			if _, err := g.SeedFiles(); err != nil {
				t.Fatalf("%#v: %v", value, err)
			}
			t.Logf("%#v", value)
			got := readSeed(t, g)["user-data"]["v"].([]any)
			for _, got := range []any{got[0], got[1].(map[string]any)["content"]} {
				if _, float := value.(float64); !float {
					equal(t, got, value)
				} else if n, ok := got.(interface{ String() string }); !ok || !strings.ContainsAny(n.String(), ".e") {
					t.Errorf("%#v became %T %v", value, got, got)
				}
			}
		})
	}
}

func TestADottedHostnamesShortFormLeavesLoopback(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	must(0, os.WriteFile(path, []byte("127.0.1.1 web\n"), 0o600))
	must(dash(strings.ReplaceAll(script(newPart("hosts", "HOST_NAME", "web.shop.test", "HOSTS", "10.0.0.11 web.shop.test web").text()), "/etc/hosts", path)))
	equal(t, strings.Contains(string(must(os.ReadFile(path))), "127."), false)
}

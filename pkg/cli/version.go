package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print mctl's version and commit",
		Example: `  mctl version
  mctl version --json | jq -r .commit`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			a.started = true
			b := thisBuild()
			return result(a, b, fmt.Sprintln("mctl version", b))
		},
	}
}

// A build says where this program came from. Scripts rely on its JSON fields.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// thisBuild is what the Go toolchain derived from the checkout's tag and commit.
func thisBuild() build {
	b := build{Version: "(devel)", Commit: "unknown", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("%s (commit %.12s, %s, %s)", b.Version, b.Commit, b.Go, b.Platform)
}

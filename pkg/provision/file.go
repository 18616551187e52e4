package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"mctl/pkg/copy"
	"mctl/pkg/machinefile"
)

func copyFile(file machinefile.File) guestWork {
	// A folder becomes its destination on every run, and not only while that is missing.
	if info, err := os.Stat(file.From); err == nil && info.IsDir() && !strings.HasSuffix(file.To, "/") {
		file.From += "/."
	}
	return func(ctx context.Context, v *connection) error {
		client, err := v.connect(ctx)
		if err != nil {
			return err
		}
		err = copy.Guest{Client: client, User: v.user, Privileged: file.Privileged}.Upload(ctx, []string{file.From}, file.To)
		if errors.Is(err, copy.ErrDenied) && !file.Privileged {
			return fmt.Errorf("%w (`privileged: true` writes as root)", err)
		}
		return err
	}
}

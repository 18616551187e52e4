package engine

import (
	"context"
	"errors"

	"mctl/pkg/event"
)

// FindParts returns what an engine stores for each machine of a lab, so that it can be removed.
func FindParts(ctx context.Context, e Engine, label Label, emit event.Sink) (map[string]Condition, error) {
	storage, err := e.OpenStorage(ctx, label.Storage)
	if errors.Is(err, ErrNoStorage) {
		emit.Warn("there is no storage %q, so any files of the lab that were in it stay", label.Storage)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	label.Storage = storage // the first release labelled networks before it had chosen one
	return e.Lab(label).Inspect(ctx, nil)
}

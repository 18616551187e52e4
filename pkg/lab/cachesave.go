package lab

import "context"

// checkpointAfter returns the work of saving the checkpoint that is due after a step, or with no
// name after the boot. That is nil if none is.
func (l *lab) checkpointAfter(ctx context.Context, step string) func() error {
	if l.cache == nil || !l.cache.Passed(ctx, step) {
		return nil
	}
	return func() error { return l.saveCheckpoint(ctx) }
}

func (l *lab) checkpointBooted(ctx context.Context) error {
	save := l.checkpointAfter(ctx, "")
	if save == nil {
		return nil
	}
	defer l.lap("checkpoint")
	return save()
}

func (l *lab) saveCheckpoint(ctx context.Context) error {
	failed, err := l.saveLab(ctx, l.cache.Store, l.cache.Draft())
	if failed {
		l.cache.Stop()
	}
	return err
}

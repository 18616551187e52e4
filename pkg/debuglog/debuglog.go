// Package debuglog carries the log of --debug in a context. Users paste that log
// into reports, so nothing that may hold a secret is passed to it: no script's text,
// no user's command line, no key, and no URL with its password.
package debuglog

import (
	"context"
	"io"
	"log/slog"
	"time"
)

type key struct{}

// To returns a context whose log is written to w, a line at a time.
func To(ctx context.Context, w io.Writer) context.Context {
	return context.WithValue(ctx, key{}, slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// About returns a context whose lines name a machine.
func About(ctx context.Context, machine string) context.Context {
	handler, on := ctx.Value(key{}).(slog.Handler)
	if !on {
		return ctx
	}
	return context.WithValue(ctx, key{}, handler.WithAttrs([]slog.Attr{slog.String("machine", machine)}))
}

// Print writes a line, if the context has a log.
func Print(ctx context.Context, message string, attrs ...slog.Attr) {
	if handler, on := ctx.Value(key{}).(slog.Handler); on {
		slog.New(handler).LogAttrs(ctx, slog.LevelDebug, message, attrs...)
	}
}

// Result writes a line about work that has ended, with its time and any error.
func Result(ctx context.Context, message string, started time.Time, err error, attrs ...slog.Attr) {
	attrs = append(attrs, slog.Duration("took", time.Since(started).Round(100*time.Microsecond)))
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	Print(ctx, message, attrs...)
}

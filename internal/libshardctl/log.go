package libshardctl

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
)

// logs wait for the next reply, so that they reach Python's logging.
var (
	logs   logQueue
	logger = slog.New(&logs)
)

type logQueue struct {
	mu    sync.Mutex
	lines []any // each a level and a text
}

func (q *logQueue) take() (lines []any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, q.lines = q.lines, nil
	return lines
}

func (q *logQueue) Handle(_ context.Context, record slog.Record) error {
	text := record.Message
	record.Attrs(func(attr slog.Attr) bool {
		text += fmt.Sprint(" ", attr)
		return true
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lines = append(q.lines, []any{record.Level.String(), text})
	return nil
}

func (*logQueue) Enabled(context.Context, slog.Level) bool { return true }
func (q *logQueue) WithAttrs([]slog.Attr) slog.Handler     { return q }
func (q *logQueue) WithGroup(string) slog.Handler          { return q }

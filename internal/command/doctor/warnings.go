package doctor

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// warnings collects those of the readers, to be shown with the findings.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	const maxWarnings = 5
	// These the doctor says in its own words, or they may be about its copies.
	for _, topic := range []string{"shardctl doctor", "class order", "skipped ", "samples repeat"} {
		if strings.Contains(record.Message, topic) {
			return nil
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.texts) < maxWarnings && !slices.Contains(w.texts, record.Message) {
		w.texts = append(w.texts, record.Message)
	}
	return nil
}

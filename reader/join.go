package reader

import (
	"context"
	"log/slog"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/supply/joined"
	"github.com/shardctl/shardctl/writer"
)

func (o *Options) joinOptions() joined.Options {
	return joined.Options{
		Sources: o.Join, SkipBad: o.SkipBad,
		NewFetcher: func() (*fetch.Fetcher, error) {
			return fetch.New(fetch.Config{CacheDir: o.CacheDir, CacheSize: o.CacheSize, CacheShared: o.CacheShared, Log: o.Logger})
		},
		Create: func(ctx context.Context, dir string) (joined.Writer, error) {
			w, err := writer.Create(ctx, dir, writer.Options{Logger: slog.New(slog.DiscardHandler)})
			return copyWriter{w}, err
		},
	}
}

type copyWriter struct{ *writer.Writer }

func (w copyWriter) Finish() error {
	_, err := w.Close()
	return err
}

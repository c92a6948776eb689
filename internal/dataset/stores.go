package dataset

import (
	"context"
	"log/slog"
	"strings"

	"github.com/shardctl/shardctl/internal/stores"
	"github.com/shardctl/shardctl/s3"
)

// Stores turns locations into places. It is not safe for concurrent use.
type Stores struct {
	S3  s3.Options
	Log *slog.Logger
	// CacheDir is a cache, besides the default one, that may keep the indexes of folders which cannot be written to.
	CacheDir string

	opener stores.Opener
}

// Close closes the stores.
func (s *Stores) Close() { s.opener.Close() }

// Folder returns the folder at a location.
func (s *Stores) Folder(ctx context.Context, location string) (Place, error) {
	place, _, err := s.locate(ctx, location, false)
	return place, err
}

// File returns the folder that the file at a location is in, and its name.
func (s *Stores) File(ctx context.Context, location string) (Place, string, error) {
	return s.locate(ctx, location, true)
}

func (s *Stores) locate(ctx context.Context, location string, isFile bool) (Place, string, error) {
	opened, path, err := s.opener.Locate(ctx, location, isFile, s.S3, s.Log)
	if !isFile {
		return Place{opened, path}, "", err
	}
	cut := strings.LastIndexByte(path, '/')
	return Place{opened, path[:max(cut, 0)]}, path[cut+1:], err
}

func isWebURL(location string) bool {
	return strings.HasPrefix(location, "http://") || strings.HasPrefix(location, "https://")
}

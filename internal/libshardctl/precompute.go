//go:build cgo

package libshardctl

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/pieces"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// computeRequest is one of python/shardctl/_precompute.py.
type computeRequest struct {
	Step, Source, Job string
	Intake            source.Options
	Bookmark          bookmark
	Joined            []string
	KeepsClasses      bool
	Waits             bool
}

// bookmark is how far the work has come. docs/format.md describes it.
type bookmark struct {
	Piece int64           `json:"piece"`
	State json.RawMessage `json:"state"`
	Rows  int             `json:"rows"`
	Key   string          `json:"key"`
}

// computation has the two ends of a precompute. Python runs a reader and the user's function between them.
type computation struct {
	source *pieces.Cutter
	dest   *writer.Resumable
	last   bookmark
}

func (c *computation) serve(ctx context.Context, req *request, payload []byte) (any, error) {
	switch asked := &req.Compute; asked.Step {
	case "begin":
		return c.begin(ctx, req)
	case "piece":
		return c.source.Next(asked.Bookmark.Piece)
	case "results":
		return nil, c.write(asked.Bookmark, payload)
	default:
		if err := c.save(); err != nil {
			return nil, err
		}
		var classes []string
		if asked.KeepsClasses {
			classes = c.source.Classes() // which some tables give only as they are read
		}
		return nil, c.dest.Finish(classes, asked.Waits)
	}
}

func (c *computation) begin(ctx context.Context, req *request) (_ any, err error) {
	intake, opts := &req.Compute.Intake, req.Writer
	intake.Logger, intake.S3, intake.Part, intake.Parts, opts.Logger = logger, opts.S3, opts.Part, opts.Parts, logger
	if c.source, err = pieces.Open(ctx, req.Compute.Source, req.Compute.Joined, intake); err != nil {
		return nil, err
	}
	dest, err := writer.Resume(ctx, req.Location, fmt.Sprintf("source %s, %s", c.source.Version, req.Compute.Job), opts)
	if err != nil {
		return nil, err
	}
	c.dest = dest
	return map[string]any{"is_done": dest.IsDone, "bookmark": dest.Bookmark, "saved": dest.Saved(), "indexed_bytes": c.source.IndexedBytes}, nil
}

// write takes a batch's rows. Each is its key, the fields that are kept, and its packed list of results.
func (c *computation) write(at bookmark, payload []byte) error {
	rows, err := new(wire).unpack(payload)
	if err != nil {
		return err
	}
	c.last = at
	for _, each := range rows.([]any) {
		row := each.([]any)
		results, err := new(wire).unpack(row[2].([]byte))
		if err != nil {
			return err
		}
		for _, each := range results.([]any) {
			result := each.([]any)
			if err := c.dest.Write(sampleOf(result[0].(string), result[1:], row[1].([]any))); err != nil {
				return err
			}
		}
		c.last.Rows, c.last.Key = c.last.Rows+1, row[0].(string)
		if !c.dest.IsFull() {
			continue
		}
		if err := c.save(); err != nil {
			return err
		}
	}
	return nil
}

// sampleOf takes lists of names and contents in turn. A field in several comes from the first.
func sampleOf(key string, lists ...[]any) tarshard.Sample {
	sample := tarshard.Sample{Key: key}
	for pair := range slices.Chunk(slices.Concat(lists...), 2) {
		if _, isGiven := sample.Field(pair[0].(string)); !isGiven {
			sample.Fields = append(sample.Fields, tarshard.Field{Name: pair[0].(string), Data: pair[1].([]byte)})
		}
	}
	return sample
}

func (c *computation) save() error {
	text, err := json.Marshal(c.last)
	if err != nil {
		return err
	}
	return c.dest.Save(string(text))
}

func (c *computation) close() {
	if c.dest != nil {
		c.dest.Stop()
	}
	if c.source != nil {
		c.source.Close()
	}
}

package labels

import (
	"context"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
)

// SamplesOf lists a dataset's samples in stored order, as Join takes them.
func SamplesOf(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset) (samples filename.Groups, _ error) {
	var files []filename.File
	for sample, err := range fetcher.List(ctx, d) {
		if err != nil {
			return samples, err
		}
		files = files[:0]
		for _, member := range sample.Members {
			files = append(files, filename.File{File: source.File{Path: sample.Key + "." + member.Ending}, Key: sample.Key, Field: filename.FieldName(member.Field)})
		}
		samples.Append(files)
	}
	return samples, nil
}

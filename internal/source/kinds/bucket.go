package kinds

import (
	"context"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/store"
)

// bucketTree is a folder on S3.
type bucketTree struct{ dataset.Place }

func listBucket(in *source.Intake, place dataset.Place, found *listing) (source.Tree, error) {
	destination := pathUnder(place, in.Destination.URL(""))
	for object, err := range place.Tree(in.Ctx) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", in.Name, err)
		}
		name := strings.TrimPrefix(object.Name, place.Dir+"/")
		folder, isFolder := strings.CutSuffix(name, "/")
		switch {
		case name == "" || (destination != "" && strings.HasPrefix(name, destination+"/")):
		case isFolder:
			found.addFolder(folder)
		default:
			found.add(source.File{Path: name, Size: object.Size, Stamp: xxhash.Sum64String(object.Version)})
		}
	}
	return bucketTree{place}, nil
}

func (t bucketTree) ReadFile(ctx context.Context, f source.File, data []byte) error {
	body, object, err := t.Store.Get(ctx, t.Path(f.Path), store.Range{})
	if err == nil {
		defer body.Close()
		if object.Size != f.Size || xxhash.Sum64String(object.Version) != f.Stamp {
			return fmt.Errorf("%s %w", t.URL(f.Path), source.ErrChanged)
		}
		err = readWhole(body, data)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", t.URL(f.Path), err)
	}
	return nil
}

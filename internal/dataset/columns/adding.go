package columns

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

// AddingName marks a folder while columns are added to it, since some shards then have new values and some old ones.
// It lists the columns' names, one a line.
const AddingName = catalog.ColumnsDir + "/adding"

// isAbsent counts a denial too, since S3 may deny what it does not have.
func isAbsent(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDenied)
}

// Adding returns the columns that are being added to a folder, or nil.
func Adding(ctx context.Context, place dataset.Place) ([]string, error) {
	names, err := place.Read(ctx, AddingName, 1<<20)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", place.URL(AddingName), err)
	}
	return strings.Split(strings.TrimSuffix(string(names), "\n"), "\n"), nil
}

func checkNotAdding(ctx context.Context, place dataset.Place) error {
	names, err := Adding(ctx, place)
	if names != nil {
		return fmt.Errorf("%s: columns are being added to it (wait; or, if that was stopped, run the same columns --from or sync --to again)", place.URL(""))
	}
	return err
}

// checkNoneAdding looks at each of the shards' folders once.
func checkNoneAdding(ctx context.Context, shards []*dataset.Shard) error {
	isChecked := map[dataset.Place]bool{}
	for _, shard := range shards {
		if !isChecked[shard.Index] {
			if err := checkNotAdding(ctx, shard.Index); err != nil {
				return err
			}
			isChecked[shard.Index] = true
		}
	}
	return nil
}

// absent is the version of a file that is not there.
const absent = "absent"

func (f *File) version() string {
	if f == nil {
		return absent
	}
	return f.content.version
}

// addedVersions guards each shard's AddedVersion, as a join lists columns while others are read.
var addedVersions sync.Mutex

// noteAddedVersion refuses a shard's added columns if they are not the ones that were seen first.
func noteAddedVersion(shard *dataset.Shard, version string) error {
	addedVersions.Lock()
	defer addedVersions.Unlock()
	if shard.AddedVersion != "" && shard.AddedVersion != version {
		return errReplaced(shard.Index)
	}
	shard.AddedVersion = version
	return nil
}

func errReplaced(place dataset.Place) error {
	return fmt.Errorf("%s: columns were added to it while they were being read, and old and new values are never mixed (run this again)", place.URL(""))
}

func statAdded(ctx context.Context, shard *dataset.Shard) error {
	object, err := shard.Index.Store.Stat(ctx, shard.Index.Path(shard.AddedColumnsName()))
	if isAbsent(err) {
		object.Version = absent
	} else if err != nil {
		return fmt.Errorf("%s: %w", shard.Index.URL(shard.AddedColumnsName()), err)
	}
	return noteAddedVersion(shard, object.Version)
}

// CheckUnchanged follows the reading of columns whose values must belong together. A writer that was at work meanwhile
// either still has its mark there, or has by now replaced every file, so the marks are looked at first.
func CheckUnchanged(ctx context.Context, datasets ...*dataset.Dataset) error {
	var read []*dataset.Shard
	addedVersions.Lock()
	for _, d := range datasets {
		for _, shard := range d.Shards {
			if shard.AddedVersion != "" {
				read = append(read, shard)
			}
		}
	}
	addedVersions.Unlock()
	if err := checkNoneAdding(ctx, read); err != nil {
		return err
	}
	return routine.Each(ctx, 32, read, func(ctx context.Context, _ int, shard *dataset.Shard) error { return statAdded(ctx, shard) })
}

// Version changes whenever any of the datasets' columns does. It lists their files, and reads none.
func Version(ctx context.Context, datasets ...*dataset.Dataset) (string, error) {
	hash, isListed := sha256.New(), map[dataset.Place]bool{}
	for _, d := range datasets {
		for _, shard := range d.Shards {
			if shard.ReadStaged != nil {
				fmt.Fprintln(hash, shard.StagedColumns)
				continue
			}
			for _, name := range []string{shard.ColumnsName(), shard.AddedColumnsName()} {
				if isListed[shard.Index] {
					break
				}
				files, _, err := shard.Index.Files(ctx, path.Dir(name), math.MaxInt)
				if err != nil {
					return "", err
				}
				fmt.Fprintln(hash, files) // in order of name
			}
			isListed[shard.Index] = true
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

package publish_test

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
)

func TestMain(m *testing.M) { check.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

func placeAt(t *testing.T, location string) dataset.Place {
	stores := dataset.Stores{Log: quiet}
	place, err := stores.Folder(t.Context(), location)
	check.NoError(t, err)
	t.Cleanup(stores.Close)
	return place
}

func acquire(t *testing.T, place dataset.Place, opts publish.LockOptions) (*publish.Lock, error) {
	opts.Log = quiet
	return publish.Acquire(t.Context(), place, opts)
}

func TestExactlyOneOfManyGetsTheLock(t *testing.T) {
	s3server.Real(t)
	race := func(place dataset.Place) {
		locks, errs := make([]*publish.Lock, 5), make([]error, 5)
		var racing sync.WaitGroup
		for i := range locks {
			racing.Go(func() { locks[i], errs[i] = acquire(t, place, publish.LockOptions{}) })
		}
		racing.Wait()
		errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, publish.ErrLocked) })
		check.Equal(t, errs, []error{nil})
		slices.DeleteFunc(locks, func(l *publish.Lock) bool { return l == nil })[0].Release(t.Context())
		left, _, err := place.Files(t.Context(), ".shardctl/locks", 10)
		check.True(t, err == nil && len(left) == 0, "%v are left: %v", left, err)
	}
	for round := range 10 {
		if round == 7 {
			publish.PretendOtherMachine(t, time.Hour)
		}
		race(placeAt(t, t.TempDir()))
		race(placeAt(t, "s3://datasets/d"))
	}
}

func TestWhichWritersRunSideBySide(t *testing.T) {
	type options = publish.LockOptions
	part, train := options{Sets: []string{"shard"}, Job: "a", Part: 1}, options{Sets: []string{"train"}}
	for _, test := range []struct {
		first, second options
		conflict      bool
	}{
		{part, options{Sets: part.Sets, Job: "a", Part: 2}, false}, {part, part, true},
		{part, options{Sets: part.Sets, Job: "b", Part: 2}, true}, {part, options{Sets: part.Sets}, true},
		{train, options{Sets: []string{"val"}}, false}, {train, options{Sets: []string{"train", "val"}}, true},
	} {
		place := placeAt(t, t.TempDir())
		first, err := acquire(t, place, test.first)
		check.NoError(t, err)
		upload, err := first.Store.Begin(t.Context(), place.Path("shard-000001.tar"))
		check.NoError(t, err)
		second, err := acquire(t, place, test.second)
		check.True(t, errors.Is(err, publish.ErrLocked) == test.conflict, "%+v: %v", test, err)
		if err == nil {
			second.Release(t.Context())
		}
		check.NoError(t, upload.Commit(t.Context()))
		first.Release(t.Context())
	}
}

func TestTheLockFileStaysReadable(t *testing.T) {
	publish.PretendOtherMachine(t, time.Hour)
	dir := t.TempDir()
	lock, err := acquire(t, placeAt(t, dir), publish.LockOptions{})
	check.NoError(t, err)
	defer lock.Release(t.Context())
	lock.StopHeartbeat()
	files := fixture.Read(t, dir)
	names := slices.Sorted(maps.Keys(files))
	check.True(t, len(names) == 2 && strings.HasPrefix(names[1], ".shardctl/locks/all--0-"), "got %v", names)
	check.Golden(t, "v1/lock.json", files[names[1]])
}

func TestASuspendedWriterOfAnotherMachineIsShutOut(t *testing.T) {
	s3server.Real(t)
	publish.PretendOtherMachine(t, 200*time.Millisecond)
	ctx := t.Context()
	for _, location := range []string{t.TempDir(), "s3://datasets/d"} {
		place, name := placeAt(t, location), "shard-000000.tar"
		loser, err := acquire(t, place, publish.LockOptions{})
		check.NoError(t, err)
		upload, err := loser.Store.Begin(ctx, place.Path(name))
		check.NoError(t, err)
		check.NoError(t, upload.Put(ctx, 0, []byte("loser")))
		loser.StopHeartbeat()

		winner, err := acquire(t, place, publish.LockOptions{})
		check.NoError(t, err)
		check.NoError(t, winner.Put(ctx, name, []byte("winner")))
		winner.Release(ctx)

		for _, err := range []error{upload.Commit(ctx), loser.Put(ctx, name, []byte("loser")), loser.Put(ctx, ".shardctl/shard.json", nil), loser.Delete(ctx, []string{name})} {
			check.True(t, errors.Is(err, publish.ErrLockLost), "%s: got %v", location, err)
		}
		check.True(t, errors.Is(loser.Copy(ctx, name, "shard-000001.tar"), publish.ErrLockLost), "%s: it still copies", location)
		_ = upload.Abort(ctx) // the winner has discarded it
		loser.Release(ctx)
		data, err := place.Read(ctx, name, 100)
		check.True(t, err == nil && string(data) == "winner", "got %q, %v", data, err)
	}
}

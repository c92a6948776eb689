package publish

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// A writer stores a lock file of its own and then lists the others. It goes ahead only if none conflicts, so of two
// writers at least one sees the other. That needs no conditional PUT, which some stores ignore, and no flock, which a
// forked child would keep. The winner then keeps rewriting a heartbeat file, by which other machines see that it lives.
const (
	locksDir        = catalog.Dir + "/locks"
	lockEnding      = ".lock"
	heartbeatEnding = ".alive"
	everySet        = "all"
	idLength        = 12

	// cleanupTimeout bounds the requests that still have to be made after a cancellation.
	cleanupTimeout = 5 * time.Second
)

var (
	heartbeatInterval = 2 * time.Second
	// lockTimeout is how long a heartbeat must stand still before its lock is taken over.
	lockTimeout = 15 * time.Second

	// ErrLocked means that another writer has the destination.
	ErrLocked = errors.New("another writer is at work there")

	// ErrReadOnly means that the destination is a web server or the Hub.
	ErrReadOnly = errors.New("web servers and the Hub are read-only")

	// ownLocks has the IDs of this process's locks.
	ownLocks sync.Map
)

// LockOptions says what a writer needs for itself.
type LockOptions struct {
	// Sets are the sets of shards that it writes. Writers of two different single sets do not conflict.
	Sets []string
	// Job and Part are set by pack --part. Different parts of one job do not conflict.
	Job  string
	Part int

	NoFsync bool
	Log     *slog.Logger
}

// lockName holds all that decides a conflict, so that a thousand parts need not read each other's files.
type lockName struct{ set, job, part, id string }

func newLockName(opts LockOptions) lockName {
	short := func(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }
	name := lockName{set: everySet, part: fmt.Sprint(opts.Part), id: rand.Text()[:idLength]}
	if len(opts.Sets) == 1 {
		name.set = short(opts.Sets[0])
	}
	if opts.Job != "" {
		name.job = short(opts.Job)
	}
	return name
}

func parseLockName(file, ending string) (lockName, bool) {
	stem, hasEnding := strings.CutSuffix(file, ending)
	words := strings.Split(stem, "-")
	if !hasEnding || len(words) != 4 {
		return lockName{}, false
	}
	return lockName{words[0], words[1], words[2], words[3]}, true
}

func (n lockName) file(ending string) string {
	return locksDir + "/" + strings.Join([]string{n.set, n.job, n.part, n.id}, "-") + ending
}

func (n lockName) conflictsWith(other lockName) bool {
	sharesSet := n.set == other.set || n.set == everySet || other.set == everySet
	isFellowPart := n.job != "" && n.job == other.job && n.part != other.part
	return n.id != other.id && sharesSet && !isFellowPart
}

// Lock is the right to write to a folder.
type Lock struct {
	// Place is the folder. Writing through it fails once the lock has been taken over.
	dataset.Place

	unguarded     dataset.Place // for the lock's own files
	guarded       *guardedStore // Place.Store without its retries
	name          lockName
	log           *slog.Logger
	emptyFolders  []string // local ones to remove if nothing was written, deepest first
	stopHeartbeat func()
}

// Acquire locks a folder, or fails with ErrLocked. It takes over the lock of a writer that is gone, and deletes the
// half-written files of such writers.
func Acquire(ctx context.Context, place dataset.Place, opts LockOptions) (*Lock, error) {
	if place.IsReadOnly() {
		return nil, fmt.Errorf("%s: %w", place.URL(""), ErrReadOnly)
	}
	l := &Lock{unguarded: place, name: newLockName(opts), log: opts.Log, stopHeartbeat: func() {}}
	l.guard(opts.NoFsync)
	if !place.IsRemote() {
		l.emptyFolders = []string{place.URL(locksDir), place.URL(catalog.Dir)}
		if _, err := os.Lstat(place.URL("")); err != nil {
			l.emptyFolders = append(l.emptyFolders, place.URL(""))
		}
	}
	ownLocks.Store(l.name.id, true)
	err := l.compete(ctx)
	if err == nil {
		err = l.startHeartbeat(ctx)
	}
	if err == nil {
		err = l.deleteAbandonedFiles(ctx)
	}
	if err != nil {
		_ = l.release(ctx) // it may never have been stored
		return nil, err
	}
	return l, nil
}

// rival is a conflicting lock that is being watched.
type rival struct {
	owner     process
	heartbeat string // the version last seen; empty while the rival still competes
	since     time.Time
}

// compete returns once this lock is stored and no other conflicts with it.
func (l *Lock) compete(ctx context.Context) error {
	rivals, isStored := map[lockName]*rival{}, false
	var sayWaiting sync.Once
	for began := time.Now(); ; {
		locks, err := l.list(ctx)
		if err != nil {
			return err
		}
		isAlone, givesWay := true, false
		for name, heartbeat := range locks {
			if !l.name.conflictsWith(name) {
				continue
			}
			if rivals[name] == nil {
				rivals[name] = &rival{l.ownerOf(ctx, name), heartbeat, time.Now()}
			}
			if err := l.watch(ctx, name, rivals[name], heartbeat); err != nil {
				return err
			}
			// Of two that are stored at the same moment, the one with the lower ID stays.
			isAlone, givesWay = false, givesWay || heartbeat != "" || name.id < l.name.id
			if time.Since(began) > 2*heartbeatInterval {
				sayWaiting.Do(func() {
					l.log.Warn(fmt.Sprintf("%s is locked by %s, which seems to be gone; waiting up to %s to be sure", l.URL(""), rivals[name].owner, lockTimeout))
				})
			}
		}
		switch {
		case isAlone && isStored:
			return nil
		case isAlone:
			err, isStored = l.store(ctx), true
		case givesWay && isStored:
			err, isStored = l.unguarded.Delete(ctx, []string{l.name.file(lockEnding)}), false
		default:
			routine.Sleep(ctx, min(time.Since(began), heartbeatInterval/4))
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// list returns the folder's locks, each with the version of its heartbeat.
func (l *Lock) list(ctx context.Context) (map[lockName]string, error) {
	files, _, err := l.unguarded.Files(ctx, locksDir, math.MaxInt)
	locks := map[lockName]string{}
	for file := range files {
		if name, ok := parseLockName(file, lockEnding); ok {
			locks[name] = files[path.Base(name.file(heartbeatEnding))].Version
		}
	}
	return locks, err
}

func (l *Lock) store(ctx context.Context) error {
	data, err := json.Marshal(thisProcess())
	if err != nil {
		return err
	}
	// In a local folder, another writer that is tidying up may remove the empty folder or the half-written file.
	const tries = 20
	for try := 1; ; try++ {
		err = l.unguarded.Put(ctx, l.name.file(lockEnding), data)
		if err == nil || l.IsRemote() || try == tries {
			return err
		}
	}
}

// ownerOf returns the zero process for a lock that cannot be read. Its heartbeat alone then decides.
func (l *Lock) ownerOf(ctx context.Context, name lockName) (owner process) {
	data, err := l.unguarded.Read(ctx, name.file(lockEnding), 1<<20)
	if err != nil || json.Unmarshal(data, &owner) != nil || owner.Format != lockFormat {
		return process{}
	}
	return owner
}

// watch refuses if a rival is at work, and deletes its lock if it is gone. Only this machine's clock is used.
func (l *Lock) watch(ctx context.Context, name lockName, r *rival, heartbeat string) error {
	state := r.owner.state()
	if _, isHeld := ownLocks.Load(name.id); !isHeld && state == running && r.owner == thisProcess() {
		state = ended // its release failed
	}
	switch {
	case state != ended && heartbeat != "" && (state == running || heartbeat != r.heartbeat):
		return fmt.Errorf("%s: %w: %s (run this again once that has finished, or end it)", l.URL(""), ErrLocked, r.owner)
	case state == ended || time.Since(r.since) > lockTimeout:
		return l.unguarded.Delete(ctx, []string{name.file(lockEnding)})
	}
	return nil
}

func (l *Lock) startHeartbeat(ctx context.Context) error {
	beat := func(ctx context.Context) error {
		return l.unguarded.Put(ctx, l.name.file(heartbeatEnding), []byte(rand.Text()))
	}
	if err := beat(ctx); err != nil {
		return err
	}
	// Stopping lets a request finish, or the file could appear again after it was deleted.
	stopped, stop := context.WithCancel(ctx)
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var beating sync.WaitGroup
	beating.Go(func() {
		for routine.Sleep(stopped, heartbeatInterval); stopped.Err() == nil; routine.Sleep(stopped, heartbeatInterval) {
			_ = beat(requests) // if the lock is lost for it, the next write says so
		}
	})
	l.stopHeartbeat = func() {
		stop()
		defer time.AfterFunc(cleanupTimeout, cancel).Stop()
		beating.Wait()
		cancel()
	}
	return nil
}

// deleteAbandonedFiles deletes the heartbeats and half-written files whose writer has no lock. If that writer was only
// suspended, it then has nothing left to rename over this one's files.
func (l *Lock) deleteAbandonedFiles(ctx context.Context) error {
	folders := []string{locksDir}
	if !l.IsRemote() {
		folders = append(folders, "", catalog.Dir, catalog.IndexDir, catalog.ColumnsDir, catalog.AddedColumnsDir)
	}
	byWriter := map[string][]string{}
	for _, folder := range folders {
		files, _, err := l.Files(ctx, folder, math.MaxInt)
		if err != nil {
			return err
		}
		for file := range files {
			if id, ok := writerOf(folder, file); ok {
				byWriter[id] = append(byWriter[id], path.Join(folder, file))
			}
		}
	}
	locks, err := l.list(ctx) // last, so that it has the writer of each file above
	if err != nil {
		return err
	}
	for name := range locks {
		delete(byWriter, name.id)
	}
	var abandoned []string
	for _, files := range byWriter {
		abandoned = append(abandoned, files...)
	}
	return l.unguarded.Delete(ctx, abandoned)
}

var partialName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(fmt.Sprintf(`^\.(.+?)(?:\.([A-Z2-7]{%d}))?\.partial$`, idLength))
})

// writerOf returns the ID in the name of a heartbeat or of a half-written file. A writer without a lock puts none in.
func writerOf(folder, file string) (id string, ok bool) {
	if name, ok := parseLockName(file, heartbeatEnding); ok && folder == locksDir {
		return name.id, true
	}
	match := partialName().FindStringSubmatch(file)
	if match == nil || (folder == "" && !catalog.IsShardName(catalog.UsualName(match[1]))) {
		return "", false
	}
	return match[2], true
}

// Release unlocks the folder. It works after ctx was cancelled too.
func (l *Lock) Release(ctx context.Context) {
	if err := l.release(ctx); err != nil {
		l.log.Warn(fmt.Sprintf("%v; the next writer takes that lock over", err))
	}
}

func (l *Lock) release(ctx context.Context) error {
	l.stopHeartbeat()
	defer ownLocks.Delete(l.name.id)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err := l.unguarded.Delete(ctx, []string{l.name.file(lockEnding), l.name.file(heartbeatEnding)})
	for _, folder := range l.emptyFolders {
		_ = syscall.Rmdir(folder) // fails unless it is empty
	}
	return err
}

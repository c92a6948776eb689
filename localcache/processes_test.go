package localcache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

var shared = dataset("shared", "1")

// TestMain makes the test binary the other process, when it is told a role.
func TestMain(m *testing.M) {
	role, dir, isOther := strings.Cut(os.Getenv("LOCALCACHE_TEST_ROLE"), " ")
	if !isOther {
		maxLockWait = 500 * time.Millisecond
		os.Exit(m.Run())
	}
	pause := func() {
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
	c, err := Open(dir, Options{MaxBytes: roomFor(9)})
	if err = errors.Join(err, c.Use(shared)); err == nil && role == "counter" {
		err = c.withCounter(func(*sizeCounter) error { pause(); return nil })
	} else if err == nil && role == "writer" {
		c.opts.MaxBytes = 1 << 30
		err = put(c, shared, 0, 4)
		pause()
	} else if claim, claimErr := c.Claim(key(shared, 0), entrySize); claimErr == nil {
		pause()
		err = claim.Commit(make([]byte, entrySize))
	}
	if err != nil {
		panic(err)
	}
}

// suspendIn stops another process while it holds the counter, an allotment, or a claim on entry 0. resume lets it finish.
func suspendIn(t *testing.T, role, dir string) (resume func()) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), "LOCALCACHE_TEST_ROLE="+role+" "+dir), os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	check.NoError(t, errors.Join(inputErr, outputErr, cmd.Start()))
	_, err := bufio.NewReader(output).ReadString('\n')
	check.NoError(t, errors.Join(err, cmd.Process.Signal(syscall.SIGSTOP)))
	return func() { check.NoError(t, errors.Join(cmd.Process.Signal(syscall.SIGCONT), input.Close(), cmd.Wait())) }
}

func TestAChildKeepsNoLock(t *testing.T) {
	c, log := open(t, t.TempDir(), roomFor(9), shared)
	claim, err := c.Claim(key(shared, 0), entrySize)
	check.NoError(t, err)
	child, lease := exec.CommandContext(t.Context(), "sleep", "600"), c.inUse[0].ownLease
	check.NoError(t, c.withCounter(func(counter *sizeCounter) error {
		child.ExtraFiles = []*os.File{counter.file, claim.file, lease} // as a fork passes them on
		return child.Start()
	}))
	t.Cleanup(func() { _ = child.Wait() })
	check.NoError(t, os.Link(lease.Name(), c.path("lease")))
	check.NoError(t, errors.Join(claim.Commit(make([]byte, entrySize)), c.Close()))
	check.Equal(t, []bool{isHeld(c.path(counterFile)), isHeld(c.entryPath(key(shared, 0))), isHeld(c.path("lease"))}, []bool{false, false, false})
	check.Equal(t, log.String(), "")
}

func TestASuspendedHolderOfTheCounterCostsOneWait(t *testing.T) {
	dir, own := t.TempDir(), dataset("own", "1")
	earlier, _ := open(t, dir, roomFor(9), shared)
	epoch(t, earlier, shared, 0, 2)
	resume := suspendIn(t, "counter", dir)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := earlier.WithContext(cancelled).Prune(0)
	check.True(t, errors.Is(err, context.Canceled), "a cancelled prune: %v", err)
	_, err = earlier.Prune(0)
	check.ErrorContains(t, err, dir, "may be suspended")

	c, log := open(t, dir, roomFor(9), own)
	defer func(old time.Duration) { maxLockWait = old }(maxLockWait)
	maxLockWait = time.Hour // so that a second wait would hang the test
	check.Equal(t, []int{epoch(t, c, shared, 0, 4), epoch(t, c, shared, 0, 4)}, []int{2, 2})

	for resume(); c.isStalled.Load(); {
		time.Sleep(time.Millisecond)
	}
	check.Equal(t, []int{epoch(t, c, own, 0, 4), epoch(t, c, own, 0, 4)}, []int{0, 4})
	usages := earlier.List()
	check.True(t, len(usages) == 2 && usages[0].InUse && usages[1].InUse, "the dataset was not registered later: %+v", usages)
	check.Equal(t, []int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "may be suspended")}, []int{1, 1})
}

func TestASuspendedDownloadIsPassedOverAndARunningOneIsNot(t *testing.T) {
	dir := t.TempDir()
	running, _ := open(t, dir, roomFor(9), shared)
	slow, err := running.Claim(key(shared, 1), entrySize)
	check.NoError(t, err)
	defer slow.Abandon()
	resume := suspendIn(t, "claim", dir)

	c, log := open(t, dir, roomFor(9), shared)
	check.NoError(t, c.Wait(t.Context(), key(shared, 0)))
	_, err = c.Claim(key(shared, 1), entrySize)
	check.True(t, errors.Is(err, ErrBusy), "an older claim of a running process: %v", err)
	claim, err := c.Claim(key(shared, 0), entrySize)
	check.NoError(t, err)
	_, err = running.Claim(key(shared, 0), entrySize)
	check.True(t, errors.Is(err, ErrBusy), "the claim that took over: %v", err)
	check.NoError(t, claim.Commit(make([]byte, entrySize)))
	check.Equal(t, epoch(t, c, shared, 0, 1), 1)

	resume()
	check.Equal(t, epoch(t, c, shared, 0, 1), 1)
	check.Equal(t, []int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "may be suspended")}, []int{1, 1})
}

// lookout is a context that calls look whenever the cache asks whether to go on, as it does in all its long work.
type lookout struct {
	context.Context
	look func()
}

func (l lookout) Err() error { l.look(); return nil }

func TestOthersWriteDuringARecountAndAnEviction(t *testing.T) {
	dir, idle, reopened := t.TempDir(), dataset("idle", "1"), dataset("reopened", "1")
	for _, d := range []Dataset{idle, reopened} {
		c, _ := open(t, dir, roomFor(99), d)
		epoch(t, c, d, 0, 2)
		check.NoError(t, c.Close())
	}
	pruner, _ := open(t, dir, roomFor(99), shared)
	other, log := open(t, dir, roomFor(99), shared)
	written := 0
	freed, err := pruner.WithContext(lookout{t.Context(), func() {
		epoch(t, other, shared, written, written+1)
		written++
		if len(list(pruner.path(groupsDir, idle.Groups[0]))) == 0 && len(other.inUse) == 1 {
			check.NoError(t, other.Use(reopened))
		}
	}}).Prune(0)
	check.NoError(t, err)
	check.Equal(t, []int{int(freed / entrySize), epoch(t, other, shared, 0, written), epoch(t, other, reopened, 0, 2), len(other.List())}, []int{2, written, 2, 2})
	check.Equal(t, log.String(), "")
	checkCounter(t, other)
}

func checkCounter(t *testing.T, c *Cache) {
	t.Helper()
	check.NoError(t, c.withCounter(func(counter *sizeCounter) error {
		used := counter.used
		check.Equal(t, used, counter.recount())
		return nil
	}))
}

func TestTheBoundHoldsWhileManyEvict(t *testing.T) {
	dir := t.TempDir()
	var jobs sync.WaitGroup
	for job := range 4 {
		jobs.Go(func() {
			for run := range 8 {
				d := dataset(fmt.Sprint(job%2), fmt.Sprint(run))
				c, _ := Open(dir, Options{MaxBytes: roomFor(7), Logger: slog.New(slog.DiscardHandler)})
				_ = c.Use(d) // it may be full
				for n := range 5 {
					if claim, err := c.Claim(key(d, n), entrySize); err == nil {
						_ = claim.Commit(make([]byte, entrySize))
					}
				}
				_ = c.Close()
			}
		})
	}
	jobs.Wait()
	check.True(t, apparentSize(t, dir) <= roomFor(7), "the cache holds %d bytes", apparentSize(t, dir))
	c, _ := Open(dir, Options{})
	check.NoError(t, c.withCounter(func(counter *sizeCounter) error {
		used := counter.used
		check.True(t, used >= counter.recount(), "the counter has %d bytes, and the files %d", used, counter.used)
		return nil
	}))
}

func TestADeletedCacheIsFilledAgain(t *testing.T) {
	for _, deleted := range []string{"..", ".", groupsDir, draftsDir} {
		dir := t.TempDir()
		first, log := open(t, dir, roomFor(4), shared)
		second, _ := open(t, dir, roomFor(4), shared)
		epoch(t, first, shared, 0, 3)
		claim, err := first.Claim(key(shared, 3), entrySize)
		check.NoError(t, errors.Join(err, os.RemoveAll(first.path(deleted))))
		check.True(t, claim.Commit(make([]byte, entrySize)) != nil, "%s: a deleted download was stored", deleted)
		_ = first.withCounter(func(counter *sizeCounter) error { counter.nextRecount = 0; return nil }) // as if some time had passed
		epoch(t, second, shared, 0, 2)
		epoch(t, first, shared, 0, 4)
		check.NoError(t, second.Close())
		check.Equal(t, epoch(t, first, shared, 0, 4), 4)
		check.True(t, first.List()[0].InUse, "%s: the dataset could be evicted", deleted)
		check.Equal(t, []int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "was deleted")}, []int{1, 1})
	}
}

package source

import (
	"context"
	"runtime"

	"github.com/shardctl/shardctl/internal/sys/routine"
)

// BytesAhead bounds the content that is held for tasks, unless one alone is larger.
const BytesAhead = 64 << 20

// Queue runs tasks at once, and finishes them on the caller's goroutine in the order in which they were started.
type Queue struct {
	Limit int
	tasks []task
	bytes int64
}

type task struct {
	bytes  int64
	done   chan error
	finish func() error
}

// Start first finishes as many tasks as it takes to make room.
func (q *Queue) Start(bytes int64, work, finish func() error) error {
	for len(q.tasks) >= q.Limit || (len(q.tasks) > 0 && q.bytes+bytes > BytesAhead) {
		if err := q.finishOldest(); err != nil {
			return err
		}
	}
	t := task{bytes, make(chan error, 1), finish}
	q.tasks, q.bytes = append(q.tasks, t), q.bytes+bytes
	go func() { t.done <- routine.Recover(work) }()
	return nil
}

func (q *Queue) finishOldest() error {
	t := q.tasks[0]
	q.tasks[0] = task{}
	q.tasks, q.bytes = q.tasks[1:], q.bytes-t.bytes
	if err := <-t.done; err != nil {
		return err
	}
	return t.finish()
}

// End finishes the tasks that are left or, after an error, only waits for them.
func (q *Queue) End(err error) error {
	for err == nil && len(q.tasks) > 0 {
		err = q.finishOldest()
	}
	for _, t := range q.tasks {
		<-t.done
	}
	return err
}

// ReadAhead is how many batches, of how many samples, to read at once. It is more than the cores, since a bucket or a
// network disk is slow to answer.
func (in *Intake) ReadAhead() (batches, samples int) {
	if in.IsRemote {
		return 96, 4
	}
	return max(16, runtime.GOMAXPROCS(0)), 256
}

// Load reads into buffer the wanted fields that are files.
func (in *Intake) Load(ctx context.Context, s *Sample, buffer []byte, isWanted func(field string) bool) error {
	for i := range s.Fields {
		if f := &s.Fields[i]; f.Path != "" && isWanted(f.Name) {
			f.Data, buffer = buffer[:f.Size], buffer[f.Size:]
			if err := in.Tree.ReadFile(ctx, f.File, f.Data); err != nil {
				return err
			}
		}
	}
	return nil
}

// EachLoaded reads the wanted fields of several samples at once. It calls prepare for each, on any goroutine, and
// then the functions that prepare returns, one by one in the source's order.
func (in *Intake) EachLoaded(from Source, isWanted func(field string) bool, prepare func(*Sample) (then func() error)) error {
	batches, _ := in.ReadAhead()
	queue := Queue{Limit: max(batches, 2*runtime.GOMAXPROCS(0))}
	return queue.End(from.Each(func(s *Sample) error {
		if err := s.CheckSize(); err != nil {
			return err
		}
		s = s.Clone()
		var then func() error
		return queue.Start(s.Size(), func() error {
			if in.Tree != nil {
				if err := in.Load(in.Ctx, s, make([]byte, s.Size()), isWanted); err != nil {
					return err
				}
			}
			then = prepare(s)
			return nil
		}, func() error { return then() })
	}))
}

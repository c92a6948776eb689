package writer

import "github.com/shardctl/shardctl/internal/sys/routine"

// bytesAhead bounds the content that is held for tasks, unless one alone is larger.
const bytesAhead = 64 << 20

// inOrder runs tasks at once, and finishes them on the caller's goroutine in the order in which they were started.
type inOrder struct {
	limit int
	tasks []task
	bytes int64
}

type task struct {
	bytes  int64
	done   chan error
	finish func() error
}

// start first finishes as many tasks as it takes to make room.
func (q *inOrder) start(bytes int64, work, finish func() error) error {
	for len(q.tasks) >= q.limit || (len(q.tasks) > 0 && q.bytes+bytes > bytesAhead) {
		if err := q.finishOldest(); err != nil {
			return err
		}
	}
	t := task{bytes, make(chan error, 1), finish}
	q.tasks, q.bytes = append(q.tasks, t), q.bytes+bytes
	go func() { t.done <- routine.Recover(work) }()
	return nil
}

func (q *inOrder) finishOldest() error {
	t := q.tasks[0]
	q.tasks[0] = task{}
	q.tasks, q.bytes = q.tasks[1:], q.bytes-t.bytes
	if err := <-t.done; err != nil {
		return err
	}
	return t.finish()
}

// end finishes the tasks that are left or, after an error, only waits for them.
func (q *inOrder) end(err error) error {
	for err == nil && len(q.tasks) > 0 {
		err = q.finishOldest()
	}
	for _, t := range q.tasks {
		<-t.done
	}
	return err
}

package writer

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// leastShardSamples is the default size of a Resumable's first shards. Later ones have a quarter of all before them, so
// that slow work is saved often and a large dataset still has few shards.
const leastShardSamples = 1024

// Resumable writes the results of a long job, which goes on from its finished shards if it is stopped. With
// Options.Parts, each part writes its own shards, and the last to finish publishes them all.
type Resumable struct {
	// Bookmark is that of the last finished shard, or empty. IsDone says that the job has been published already.
	Bookmark string
	IsDone   bool

	w          *Writer
	shardsGrow bool
	saved      int           // samples in the finished shards
	open       publish.Shard // what has been written since
}

// Resume starts a job, or goes on with it. job names all that decides its samples, and a destination that holds another
// job's is refused. Of the options it takes those of shards, Overwrite, NoFsync, Part, Parts, S3 and Logger.
func Resume(ctx context.Context, dest, job string, opts Options) (_ *Resumable, err error) {
	if opts.Append || job == "" {
		return nil, fmt.Errorf("%w: Resume needs the name of a job, and cannot append", ErrOptions)
	}
	r := &Resumable{shardsGrow: opts.ShardSize == 0 && opts.ShardSamples == 0}
	r.w, err = start(ctx, dest, job, &opts, func(w *Writer) error { return r.claim(w, job) })
	return r, err
}

func (r *Resumable) claim(w *Writer, job string) error {
	p, opts := w.publication, w.publication.opts
	plan, shared := fmt.Sprintf("%s, compression %s, ranks %d", job, opts.Compression, max(1, opts.Parts)), ""
	if opts.Parts > 0 {
		shared = plan
	}
	isDone := func() bool { return !opts.Overwrite && p.Found() != nil && p.Found().MadeBy == job }
	if !isDone() {
		if err := p.Lock(w.ctx, shared); err != nil {
			return err
		}
	}
	switch found := p.Found(); {
	case isDone():
		r.IsDone = true
		return nil
	case opts.Overwrite || found == nil:
	case found.Unfinished != nil && found.Unfinished.Plan != plan:
		return otherJob(p, "unfinished ", found.Unfinished.Plan, plan)
	case found.MadeBy != "":
		return otherJob(p, "", found.MadeBy, job)
	}
	if err := p.Admit(plan, shared); err != nil {
		return err
	}
	bookmarks, err := p.Bookmarks(w.ctx)
	if err != nil {
		return err
	}
	for _, r.Bookmark = range bookmarks {
		p.AddShard()
	}
	if len(bookmarks) == 0 && opts.Parts == 0 {
		return nil
	}
	if err := w.begin(); err != nil {
		return err
	}
	if i := slices.IndexFunc(p.Shards, func(s *publish.Shard) bool { return !s.Reused }); i >= 0 {
		return fmt.Errorf("%s could not be read (run this again)", p.Place().URL(p.Shards[i].Name))
	}
	for _, s := range p.Shards {
		s.Samples, s.TarSize = int(s.Entry.Samples), s.Entry.TarSize
		r.saved += s.Samples
	}
	return nil
}

func otherJob(p *publication, state, found, own string) error {
	return setting.Errorf("%s holds the %swork of another source, function or settings: it has (%s), and this is (%s). "+
		"Write to another place, or pass {overwrite}; if the function is the same, pass that version", p.Place().URL(""), state, found, own)
}

// Saved is the number of samples in the finished shards.
func (r *Resumable) Saved() int { return r.saved }

// Write is as for a Writer.
func (r *Resumable) Write(sample tarshard.Sample) error {
	err := r.w.Write(sample)
	if err == nil {
		r.open.Samples, r.open.TarSize = r.open.Samples+1, r.open.TarSize+tarSizeOf(sample)
	}
	return err
}

// IsFull reports whether it is time to Save.
func (r *Resumable) IsFull() bool {
	return !r.w.publication.hasRoom(&r.open, 1) || (r.shardsGrow && r.open.Samples >= max(leastShardSamples, r.saved/4))
}

// Save ends a shard, if anything was written. A job that is stopped after that has been stored gets the bookmark back.
func (r *Resumable) Save(bookmark string) error {
	w := r.w
	if w.err != nil || r.open.Samples == 0 {
		return w.err
	}
	if err := w.fail(w.store(w.held)); err != nil {
		return err
	}
	w.shard.Bookmark, r.saved, r.open = bookmark, r.saved+r.open.Samples, publish.Shard{}
	return w.fail(w.endShard())
}

// Finish follows the last Save, and publishes the dataset with the names of its classes, if it has any. A part that
// is not the last returns at once, unless it waits.
func (r *Resumable) Finish(classes []string, waits bool) error {
	w := r.w
	defer w.Abort()
	if _, err := w.publish(classes); err != nil || w.publication.opts.Parts == 0 {
		return err
	}
	w.publication.Close(w.ctx)
	return w.publication.JoinIfLast(w.ctx, waits)
}

// Stop lets the saved shards be stored, and gives up the rest. It does nothing after Finish.
func (r *Resumable) Stop() {
	_ = r.w.finishing.Wait() // one that fails is written again
	r.w.Abort()
}

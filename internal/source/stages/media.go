package stages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// mediaStage cuts and converts sounds and videos. The results are files in the intake's WorkDir, where a pack that was
// stopped finds them again.
type mediaStage struct {
	*source.Intake
	from  source.Source
	files source.Tree // the source's own, or nil
	cores *semaphore.Weighted

	converted int
	captioned source.Tally
}

func isMedia(field string) bool {
	return sound.IsField(field) || ffmpeg.IsVideoField(field) || ffmpeg.MayBeVideoField(field)
}

// ReadFile implements source.Tree, for the results and the source's files.
func (m *mediaStage) ReadFile(ctx context.Context, f source.File, data []byte) error {
	if !strings.HasPrefix(f.Path, m.WorkDir) {
		return m.files.ReadFile(ctx, f, data)
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(data, 0)
	return err
}

func (m *mediaStage) makeWorkDir() (err error) {
	name := fmt.Sprintf("shardctl-%d-%x", os.Getuid(), xxhash.Sum64String(fmt.Sprint(m.Name, m.Opts.Part, m.Job)))
	dir, err := filepath.Abs(filepath.Join(cmp.Or(m.Opts.TempDir, os.TempDir()), name))
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return errors.Join(err, setting.Errorf("%s is not a folder of your own (pass another {temp-dir})", dir))
	}
	m.WorkDir = dir + "/"
	return nil
}

func (m *mediaStage) Each(visit func(*source.Sample) error) error {
	if err := m.makeWorkDir(); err != nil {
		return err
	}
	defer os.Remove(m.WorkDir) // if it is empty
	cores := runtime.GOMAXPROCS(0)
	m.files, m.Tree, m.cores = m.Tree, m, semaphore.NewWeighted(int64(cores))
	queue := source.Queue{Limit: 2 * cores}
	ctx, cancel := context.WithCancel(m.Ctx)
	defer cancel()
	var open *recording
	flush := func() error {
		r := open
		open = nil
		if r == nil {
			return nil
		}
		var fault error
		return queue.Start(0, func() error { fault = r.convert(ctx); return nil }, func() error { return m.deliver(r, fault, visit) })
	}
	err := m.from.Each(func(s *source.Sample) error {
		if open != nil && (s.Span == nil || open.samples[0].Span == nil || s.Span.Recording != open.samples[0].Span.Recording) {
			if err := flush(); err != nil {
				return err
			}
		}
		if open == nil {
			open = &recording{mediaStage: m}
		}
		open.add(s)
		return nil
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		cancel()
	}
	if err = queue.End(err); err == nil {
		m.report()
	}
	return err
}

func (m *mediaStage) report() {
	if m.converted == 0 && !m.HasSegments && len(m.Broken) == 0 {
		m.Warn("the source has no sounds or videos that need to be cut or converted")
	}
	if m.captioned.Count > 0 {
		m.Warn("{cut-every}: each piece has the whole txt of its recording, as for %v ({segments} gives each its own)", &m.captioned)
	}
}

func (m *mediaStage) deliver(r *recording, fault error, visit func(*source.Sample) error) error {
	var outside outsideError
	switch {
	case m.Ctx.Err() != nil || errors.As(fault, &outside) || errors.Is(fault, libfiles.ErrMissing) || errors.Is(fault, syscall.ENOSPC):
		return errors.Join(m.Ctx.Err(), fault)
	case fault != nil && !m.Opts.Check:
		return setting.Errorf("%w ({check} leaves such samples out)", fault)
	case fault != nil:
		m.Warn("left out %v", fault)
	case r.isCutEvenly && r.samples[0].Index("txt") >= 0:
		m.captioned.Add("%q", r.samples[0].Key)
	}
	m.converted += r.converted
	for _, s := range r.samples {
		if fault != nil {
			m.Broken = append(m.Broken, s.Key)
			continue
		}
		slices.SortFunc(s.Fields, func(a, b source.Field) int { return strings.Compare(a.Name, b.Name) })
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}

// add keeps one copy of the recording's files, and each sample without them.
func (r *recording) add(s *source.Sample) {
	own := *s
	own.Fields = slices.DeleteFunc(slices.Clone(s.Fields), func(f source.Field) bool { return isMedia(f.Name) })
	for _, f := range s.Fields {
		if isMedia(f.Name) && r.samples == nil {
			f.Data = bytes.Clone(f.Data)
			r.fields = append(r.fields, f)
		}
	}
	r.samples = append(r.samples, own.Clone())
}

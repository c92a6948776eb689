package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/media"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const (
	// Tables round their times, and manifests the durations of whole files.
	mostOvershoot, mostRounding = 0.1, 0.5
)

// recording is a sample's sounds and videos, and the samples that they are cut into.
type recording struct {
	*mediaStage
	fields  []source.Field
	samples []*source.Sample

	converted   int
	isCutEvenly bool
}

// outsideError is the fault of a table or a setting, and not the file's.
type outsideError struct{ error }

// track is one of a recording's fields, opened.
type track struct {
	source.Field
	mapped  []byte
	path    string // on the disk
	stem    string // of its results
	seconds float64
	video   *media.Video
	sound   media.Sound
}

func (r *recording) convert(ctx context.Context) error {
	var tracks []*track
	defer func() {
		for _, t := range tracks {
			t.close()
		}
	}()
	longest := 0.0
	for _, f := range r.fields {
		t := &track{Field: f}
		tracks = append(tracks, t)
		if err := r.onCore(ctx, func() error { return r.open(ctx, t) }); err != nil {
			return r.named(t, err)
		}
		longest = max(longest, t.seconds)
	}
	if err := r.checkSpans(longest); err != nil {
		return err
	}
	r.cutEvenly(longest)
	isSound := !slices.ContainsFunc(tracks, func(t *track) bool { return t.video != nil })
	if r.isCutEvenly && isSound && r.samples[0].Index("txt") >= 0 && r.Opts.Fields == nil {
		return outsideError{r.named(tracks[0], setting.Errorf("{cut-every} would give each piece the whole txt, which is wrong for a transcript "+
			"(cut with {segments}; or name the fields with {fields}, and txt among them only if it suits every piece)"))}
	}
	for _, t := range tracks {
		if err := r.cut(ctx, t); err != nil {
			return r.named(t, err)
		}
	}
	return nil
}

func (r *recording) named(t *track, err error) error {
	key := r.samples[0].Key
	if span := r.samples[0].Span; span != nil {
		key = span.Recording
	}
	return fmt.Errorf("%s: %w", cmp.Or(t.Path, key+"."+t.Name), err)
}

func (r *recording) onCore(ctx context.Context, work func() error) error {
	if err := r.cores.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.cores.Release(1)
	return routine.Recover(work)
}

// open maps a local file, since a recording may be larger than the memory.
func (r *recording) open(ctx context.Context, t *track) (err error) {
	identity := fmt.Sprint(r.Version, r.samples[0].Key, t.Name, t.File, xxh3.Hash128(t.Data), r.Opts.Settings)
	t.stem = fmt.Sprintf("%s%x", r.WorkDir, xxh3.HashString128(identity).Bytes())
	data := t.Data
	if local, isLocal := r.files.(source.LocalTree); isLocal && t.Path != "" && t.Size > 0 {
		t.path = local.LocalPath(t.File)
		t.mapped, err = mapFile(t.path, t.Size)
		data = t.mapped
	} else if t.Path != "" {
		data = make([]byte, t.Size)
		err = r.files.ReadFile(ctx, t.File, data)
	}
	if err != nil || (ffmpeg.MayBeVideoField(t.Name) && !ffmpeg.Recognizes(data)) {
		return err
	}
	format, _ := container.Identify(data)
	if sound.IsField(t.Name) || ffmpeg.HasNoVideo(data) {
		t.sound.Sound, err = sound.Open(data)
		if err == nil {
			t.seconds, t.sound.IsLossy = t.sound.Seconds(), !slices.Contains([]container.Format{container.WAV, container.FLAC, container.Sphere}, format)
		}
		return err
	}
	t.video = &media.Video{Path: t.path, Format: format}
	t.video.Info, err = ffmpeg.Probe(data, nil)
	t.seconds = t.video.Seconds()
	if err == nil && t.path == "" {
		t.video.Path = t.stem + ".source"
		err = os.WriteFile(t.video.Path, data, 0o600)
	}
	return cmp.Or(err, t.forgetPages())
}

func mapFile(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() != size {
		return nil, cmp.Or(err, fmt.Errorf("it %w", source.ErrChanged))
	}
	return unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
}

func (t *track) forgetPages() error {
	if t.mapped == nil {
		return nil
	}
	return unix.Madvise(t.mapped, unix.MADV_DONTNEED)
}

func (t *track) close() {
	if t.sound.Sound != nil {
		t.sound.Close()
	}
	if t.mapped != nil {
		_ = unix.Munmap(t.mapped) // it was mapped
	}
	_ = os.Remove(t.stem + ".source") // if there is one
}

// checkSpans gives each span its end, and takes it from a sample that is its whole recording.
func (r *recording) checkSpans(seconds float64) error {
	for _, s := range r.samples {
		span := s.Span
		switch {
		case span == nil:
		case span.From == 0 && (span.To < 0 || (span.MayBeWhole && span.To >= seconds-mostRounding)):
			s.Span = nil
		case seconds == 0:
			return outsideError{fmt.Errorf("%s is about a segment of %q, which has no sound or video", span.Row, span.Recording)}
		case span.From >= seconds || span.To > seconds+mostOvershoot:
			return outsideError{fmt.Errorf("%s is about %g to %g s of %q, which lasts %.3f s", span.Row, span.From, span.To, span.Recording, seconds)}
		case span.To < 0:
			span.To = seconds
		}
	}
	return nil
}

func (r *recording) cutEvenly(seconds float64) {
	every, whole := r.Opts.CutEvery.Seconds(), r.samples[0]
	r.isCutEvenly = every > 0 && seconds > every+mostOvershoot
	if !r.isCutEvenly {
		return
	}
	r.samples = nil
	count := int(math.Ceil((seconds - min(mostOvershoot, every/2)) / every)) // a sliver stays with the piece before it
	for number := range count {
		piece := whole.Clone()
		piece.Key, piece.Span = source.KeyOfPiece(whole.Key, number), &source.Span{From: float64(number) * every, To: float64(number+1) * every, Recording: whole.Key}
		r.samples = append(r.samples, piece)
	}
	r.samples[count-1].Span.To = seconds
}

// cut gives each sample its piece of a track, or the track as it is.
func (r *recording) cut(ctx context.Context, t *track) error {
	isConverted := (t.video != nil && r.Opts.ChangesVideo()) || (t.sound.Sound != nil && r.Opts.AudioRate != 0 && r.Opts.AudioRate != t.sound.Rate)
	isConverted = isConverted || (t.Name == "wav" && (r.Opts.CutEvery > 0 || r.Opts.AudioRate != 0)) // so that it has the others' field
	var pieces, missing []media.Piece
	var owners []*source.Sample
	for _, s := range r.samples {
		piece := media.Piece{To: math.Inf(1)}
		if s.Span != nil {
			piece.From, piece.To = s.Span.From, s.Span.To
		}
		piece.To, piece.Path = min(piece.To, t.seconds+1), fmt.Sprintf("%s-%g-%g", t.stem, piece.From, piece.To)
		switch {
		case t.seconds == 0 || (s.Span == nil && !isConverted):
			s.Fields = append(s.Fields, t.Field)
			continue
		case piece.From >= t.seconds: // another track is longer
			continue
		}
		pieces, owners = append(pieces, piece), append(owners, s)
		if _, err := os.Stat(piece.Path); err != nil {
			missing = append(missing, piece)
		}
	}
	slices.SortFunc(missing, func(a, b media.Piece) int { return strings.Compare(a.Path, b.Path) })
	if err := r.write(ctx, t, slices.Compact(missing)); err != nil {
		return err
	}
	for i, piece := range pieces {
		field, err := r.fieldOf(t, piece)
		if err != nil {
			return err
		}
		isOther := func(f source.Field) bool { return f.Name == field.Name && f.Name != t.Name }
		if owners[i].Index(field.Name) >= 0 || slices.ContainsFunc(r.fields, isOther) {
			field.Name = t.Name // media are told by content
		}
		owners[i].Fields, r.converted = append(owners[i].Fields, field), r.converted+1
	}
	return nil
}

func (r *recording) write(ctx context.Context, t *track, pieces []media.Piece) error {
	if len(pieces) == 0 || r.Opts.DryRun {
		return nil
	}
	if t.video == nil {
		return r.onCore(ctx, func() error {
			return t.sound.Cut(pieces, r.Opts.AudioRate, func() error { return cmp.Or(ctx.Err(), t.forgetPages()) })
		})
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, piece := range pieces {
		group.Go(func() error {
			return r.onCore(ctx, func() error { return t.video.Convert(ctx, piece, r.Opts.Settings) })
		})
	}
	return group.Wait()
}

// fieldOf names a result by its content. A dry run has none, and takes the piece's share of the original's size.
func (r *recording) fieldOf(t *track, piece media.Piece) (source.Field, error) {
	prefix, ending := t.Name[:strings.LastIndexByte(t.Name, '.')+1], map[bool]string{true: "mp4", false: "flac"}[t.video != nil]
	if r.Opts.DryRun {
		return source.Field{Name: prefix + ending, File: source.File{Size: int64(float64(t.Size) * (min(piece.To, t.seconds) - piece.From) / t.seconds)}}, nil
	}
	file, err := os.Open(piece.Path)
	if err != nil {
		return source.Field{}, err
	}
	defer file.Close()
	magic := make([]byte, 4)
	_, readErr := io.ReadFull(file, magic)
	size, err := file.Seek(0, io.SeekEnd)
	if string(magic) == "RIFF" {
		ending = "wav"
	}
	return source.Field{Name: prefix + ending, File: source.File{Path: piece.Path, Size: size}}, errors.Join(readErr, err)
}

package kinds

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// fileSource makes a sample of each group of a tree's files that share a stem.
type fileSource struct {
	*source.Intake
	filename.Groups
	labels []labels.Label     // by sample; nil without a label file
	rows   []labels.RowSample // unless nil, the samples in place of the groups

	classRoot string         // where the class folders are
	classOf   map[string]int // by folder; nil unless folders are classes
}

func openFiles(in *source.Intake, found *listing) (_ source.Origin, err error) {
	opts := in.Opts
	if opts.Labels == "" && opts.NamesColumns() {
		return nil, setting.Errorf("%w: a column or the format of a table is named, but there is no table (pass {labels FILE})", source.ErrOptions)
	}
	in.LeftOut = len(found.leftOut)
	if in.LeftOut > 0 {
		in.Warn("left out %s, such as %q", english.Plural(in.LeftOut, "hidden, system or extensionless file or folder", "hidden, system or extensionless files and folders"), slices.Min(slices.Collect(maps.Keys(found.leftOut))))
	}
	if len(found.files) == 0 {
		return nil, fmt.Errorf("%s: the source is empty: it has no files to pack", in.Name)
	}
	s := &fileSource{Intake: in}
	if s.Groups, err = filename.Group(found.files, opts.Stem, opts.SeparatePictures); err != nil {
		return nil, err
	}
	if s.Compound != nil {
		in.Guess("the double endings %.100s are fields ({stem})", strings.Join(s.Compound, ", "))
	}
	if err := s.checkSharedStems(); err != nil {
		return nil, err
	}
	if opts.Labels != "" {
		if s.labels, s.rows, err = labels.JoinFiles(in, s.Groups, found.isArchive); err != nil {
			return nil, err
		}
	}
	if opts.Labels == "" {
		s.hintAtLabels()
	}
	if s.rows != nil && opts.Classes {
		return nil, setting.Errorf("%w: a row is a sample here, so its class comes from {class-column} and not {classes}", source.ErrOptions)
	}
	folders := s.classFolders(found)
	if opts.Classes || (opts.ClassesFrom != "" && opts.ClassColumn == "") {
		return s, s.numberFolders(folders)
	}
	if len(folders) > 1 && opts.Labels == "" && opts.SequenceLength == 0 && s.looksLikeClasses() {
		in.Warn("the samples have no labels; if the folders are classes, pass {classes}")
	}
	return s, nil
}

// checkSharedStems refuses pictures or sounds that may become one sample by accident, as training would see only one of
// them. A photo and its mask share a stem on purpose, but then most samples have both, and all do if there are classes.
func (s *fileSource) checkSharedStems() error {
	hasClasses := s.Opts.Classes || s.Opts.ClassesFrom+s.Opts.ClassColumn != ""
	for _, kind := range []struct {
		isOf       func(field string) bool
		name, cure string
	}{
		{decode.IsImageField, "pictures", setting.Spell("{separate-pictures} makes each a sample")},
		{sound.IsField, "sounds", "rename them to make each a sample"},
		{ffmpeg.IsVideoField, "videos", "rename them to make each a sample"},
	} {
		var shared source.Tally
		single := 0
		for i := range s.Count() {
			count := 0
			for _, f := range s.At(i) {
				if kind.isOf(f.Field) && !strings.Contains(f.Field, ".") && s.Opts.Packs(f.Field) {
					count++
				}
			}
			if count > 1 {
				shared.Add("%q", s.At(i)[0].Key)
			} else {
				single += count
			}
		}
		if shared.Count > 0 && !s.Opts.KeepTogether && (single >= shared.Count || (single > 0 && hasClasses)) {
			return setting.Errorf("%s several %s with one stem, such as %v, and training would see only one of them (%s; {keep-together} leaves them one, as for a mask)",
				shared.Counted("sample has", "samples have"), kind.name, &shared, kind.cure)
		}
	}
	return nil
}

// hintAtLabels points out a table that lies among pictures and belongs to none, as Hugging Face's metadata.jsonl does.
func (s *fileSource) hintAtLabels() {
	if !slices.ContainsFunc(s.Files, func(f filename.File) bool { return decode.IsImageField(f.Field) }) {
		return
	}
	for i := range s.Count() {
		if files := s.At(i); len(files) == 1 && files[0].Field != "json" && slices.Contains(tableEndings, files[0].Field) {
			s.Warn("%q is packed as a sample; if it holds the others' labels, name it with {labels}", files[0].Path)
			return
		}
	}
}

// classFolders sorts the top-level folders as torchvision's ImageFolder does. In an archive it first passes over a
// folder that wraps all others.
func (s *fileSource) classFolders(found *listing) []string {
	var outer []string
	for root := ""; ; root += outer[0] + "/" {
		folders := map[string]bool{}
		note := func(path string) {
			if rest, isUnder := strings.CutPrefix(path, root); isUnder {
				if folder, _, inFolder := strings.Cut(rest, "/"); inFolder {
					folders[folder] = true
				}
			}
		}
		for _, f := range found.files {
			note(f.Path)
		}
		for folder := range found.folders {
			note(folder + "/")
		}
		if len(folders) == 0 {
			return outer
		}
		s.classRoot, outer = root, slices.Sorted(maps.Keys(folders))
		if len(outer) > 1 || !found.isArchive || s.Classes.Has(outer[0]) {
			return outer
		}
	}
}

func (s *fileSource) looksLikeClasses() bool {
	return !slices.ContainsFunc(s.Files, func(f filename.File) bool { return f.Field == "cls" }) && s.Count() == len(s.Files) &&
		!slices.ContainsFunc(s.Files, func(f filename.File) bool { return s.folderOf(f.Path) == "" && decode.IsImageField(f.Field) })
}

func (s *fileSource) folderOf(path string) string {
	rest, isUnder := strings.CutPrefix(path, s.classRoot)
	if folder, _, inFolder := strings.Cut(rest, "/"); isUnder && inFolder {
		return folder
	}
	return ""
}

func (s *fileSource) numberFolders(folders []string) error {
	if len(folders) == 0 {
		return setting.Errorf("{classes}: %s is in no folder, so it has no class", s.Files[0].Path)
	}
	const mostSplits = 4 // among more folders, train is likelier a vehicle
	if s.Opts.ClassesFrom == "" && len(folders) <= mostSplits && dataset.AreSeveralSplits(folders) {
		return setting.Errorf("{classes}: the folders %q look like splits (pack each by itself; if they are classes, list them in a file for {classes-from})", folders)
	}
	numbers, err := s.Classes.Adopt(folders)
	if err != nil {
		return err
	}
	if s.classRoot != "" {
		s.Guess("the classes are the folders in %q, which wraps the whole archive", s.classRoot)
	}
	s.classOf = map[string]int{}
	for i, folder := range folders {
		s.classOf[folder] = numbers[i]
	}
	if len(s.Classes.Names) > 1 || s.Opts.ClassesFrom != "" {
		return nil
	}
	for _, f := range s.Files {
		if rest, isUnder := strings.CutPrefix(f.Path, s.classRoot+folders[0]+"/"); isUnder && strings.Contains(rest, "/") {
			return setting.Errorf("{classes}: the only class would be %q (if the classes are the folders in it, name it as the source; if not, list it in a file for {classes-from})", folders[0])
		}
	}
	return nil
}

func (s *fileSource) eachRow(visit func(*source.Sample) error) error {
	for _, row := range s.rows {
		sample := source.Sample{Key: row.Key, Fields: slices.Clone(row.Fields)}
		if err := row.AddTo(&sample, s.Opts); err != nil {
			return err
		}
		if err := visit(&sample); err != nil {
			return err
		}
	}
	return nil
}

func (s *fileSource) Each(visit func(*source.Sample) error) error {
	if s.rows != nil {
		return s.eachRow(visit)
	}
	var current source.Sample
	var unclassed source.Tally
	for i := range s.Count() {
		files := s.At(i)
		current = source.Sample{Key: files[0].Key, Fields: current.Fields[:0]}
		for _, f := range files {
			current.Fields = append(current.Fields, source.Field{Name: f.Field, File: f.File})
		}
		var err error
		switch folder := s.folderOf(files[0].Path); {
		case s.classOf == nil:
		case folder != "":
			err = current.Add(source.ClassField(s.classOf[folder]), "{classes}")
		case s.Opts.Incomplete != source.Skip && slices.ContainsFunc(files, func(f filename.File) bool { return decode.IsImageField(f.Field) }):
			err = setting.Errorf("{classes}: %s is in no folder, so it has no class ({incomplete skip} leaves it out)", files[0].Path)
		default:
			s.LeftOut += len(files)
			unclassed.Add("%q", files[0].Path)
			continue
		}
		if err == nil && s.labels != nil {
			err = s.labels[i].AddTo(&current, s.Opts)
		}
		if err == nil {
			err = visit(&current)
		}
		if err != nil {
			return err
		}
	}
	if unclassed.Count > 0 {
		s.Warn("{classes}: left out %s in no class's folder, such as %v", unclassed.Counted("file that is", "files that are"), &unclassed)
	}
	return nil
}

func (s *fileSource) Identify(w io.Writer) error {
	for _, f := range s.Files {
		fmt.Fprintln(w, f.File)
	}
	return nil
}

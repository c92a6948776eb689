package writer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/decode"
)

// fileSource makes a sample of each group of a tree's files that share a stem.
type fileSource struct {
	*intake
	groups
	labels []label // by sample; nil without a label file

	classRoot string         // where the class folders are
	classOf   map[string]int // by folder; nil unless folders are classes
}

func (in *intake) openFiles(found *listing) (_ source, err error) {
	opts := in.opts
	if opts.Labels == "" && opts.namesColumns() {
		return nil, fmt.Errorf("%w: a column or the format of a table is named, but there is no table (pass --labels FILE)", ErrOptions)
	}
	if in.leftOut = len(found.leftOut); in.leftOut > 0 {
		in.warn("left out %s, such as %q", english.Plural(in.leftOut, "hidden, system or extensionless file or folder", "hidden, system or extensionless files and folders"), slices.Min(slices.Collect(maps.Keys(found.leftOut))))
	}
	if len(found.files) == 0 {
		return nil, fmt.Errorf("%s: the source is empty: it has no files to pack", in.name)
	}
	s := &fileSource{intake: in}
	if s.groups, err = group(found.files, opts.Stem, opts.SeparatePictures); err != nil {
		return nil, err
	}
	if s.compound != nil {
		in.guess("the double endings %.100s are fields (--stem)", strings.Join(s.compound, ", "))
	}
	s.warnOfSharedStems()
	if opts.Labels != "" {
		if s.labels, err = in.joinLabels(s.groups, found.isArchive); err != nil {
			return nil, err
		}
	}
	if opts.Labels == "" {
		s.hintAtLabels()
	}
	folders := s.classFolders(found)
	if opts.Classes || (opts.ClassesFrom != "" && opts.ClassColumn == "") {
		return s, s.numberFolders(folders)
	}
	if len(folders) > 1 && opts.Labels == "" && opts.SequenceLength == 0 && s.looksLikeClasses() {
		in.warn("the samples have no labels; if the folders are classes, pass --classes")
	}
	return s, nil
}

// warnOfSharedStems points out pictures that became one sample by accident. A photo and its mask share a stem on
// purpose, but then most samples have both, and no class.
func (s *fileSource) warnOfSharedStems() {
	var shared tally
	for i := range s.count() {
		if files := s.at(i); len(files) > 1 && picturesIn(files) > 1 {
			shared.add("%q", files[0].key)
		}
	}
	hasClasses := s.opts.Classes || s.opts.ClassesFrom+s.opts.ClassColumn != ""
	if shared.count > 0 && (hasClasses || 2*shared.count <= s.count()) {
		s.warn("%s several pictures with one stem, such as %v, and training will see only one of them (--separate-pictures makes each a sample)", shared.counted("sample has", "samples have"), &shared)
	}
}

// hintAtLabels points out a table that lies among pictures and belongs to none, as Hugging Face's metadata.jsonl does.
func (s *fileSource) hintAtLabels() {
	if !slices.ContainsFunc(s.groups.files, func(f namedFile) bool { return decode.IsImageField(f.field) }) {
		return
	}
	for i := range s.count() {
		if files := s.at(i); len(files) == 1 && files[0].field != "json" && slices.Contains(tableEndings, files[0].field) {
			s.warn("%q is packed as a sample; if it holds the others' labels, name it with --labels", files[0].path)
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
			note(f.path)
		}
		for folder := range found.folders {
			note(folder + "/")
		}
		if len(folders) == 0 {
			return outer
		}
		s.classRoot, outer = root, slices.Sorted(maps.Keys(folders))
		if len(outer) > 1 || !found.isArchive || s.classes.has(outer[0]) {
			return outer
		}
	}
}

func (s *fileSource) looksLikeClasses() bool {
	return !slices.ContainsFunc(s.groups.files, func(f namedFile) bool { return f.field == "cls" }) && s.count() == len(s.groups.files) &&
		!slices.ContainsFunc(s.groups.files, func(f namedFile) bool { return s.folderOf(f.path) == "" && decode.IsImageField(f.field) })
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
		return fmt.Errorf("--classes: %s is in no folder, so it has no class", s.groups.files[0].path)
	}
	numbers, err := s.classes.adopt(folders)
	if err != nil {
		return err
	}
	if s.classRoot != "" {
		s.guess("the classes are the folders in %q, which wraps the whole archive", s.classRoot)
	}
	s.classOf = map[string]int{}
	for i, folder := range folders {
		s.classOf[folder] = numbers[i]
	}
	if len(s.classes.names) == 1 || (slices.Contains(folders, "train") && len(folders) <= 4) {
		s.warn("--classes: the classes are %q; if those are splits, pack each of them by itself", folders)
	}
	return nil
}

func (s *fileSource) each(visit func(*sample) error) error {
	var current sample
	var unclassed tally
	for i := range s.count() {
		files := s.at(i)
		current = sample{key: files[0].key, fields: current.fields[:0]}
		for _, f := range files {
			current.fields = append(current.fields, field{name: f.field, file: f.file})
		}
		var err error
		switch folder := s.folderOf(files[0].path); {
		case s.classOf == nil:
		case folder != "":
			err = current.add(classField(s.classOf[folder]), "--classes")
		case s.opts.Incomplete != Skip && slices.ContainsFunc(files, func(f namedFile) bool { return decode.IsImageField(f.field) }):
			err = fmt.Errorf("--classes: %s is in no folder, so it has no class (--incomplete skip leaves it out)", files[0].path)
		default:
			s.leftOut += len(files)
			unclassed.add("%q", files[0].path)
			continue
		}
		if err == nil && s.labels != nil {
			err = s.labels[i].addTo(&current, s.opts)
		}
		if err == nil {
			err = visit(&current)
		}
		if err != nil {
			return err
		}
	}
	if unclassed.count > 0 {
		s.warn("--classes: left out %s in no class's folder, such as %v", unclassed.counted("file that is", "files that are"), &unclassed)
	}
	return nil
}

package writer

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/tarshard"
)

// source is the samples to pack, without their content.
type source struct {
	root    string
	samples []sample
	classes []string
	leftOut int
}

type sample struct {
	key   string
	files []file // by field
}

// file is one field: a file, or text that pack makes up.
type file struct {
	path, field string // the path is relative to the root, and empty for text
	text        string
	size        int64
	modified    int64
}

func (s *sample) has(field string) bool {
	return slices.ContainsFunc(s.files, func(f file) bool { return f.field == field })
}

func (s *sample) tarSize() (size int64) {
	for _, f := range s.files {
		size += tarshard.FieldSize(s.key, f.field, f.size)
	}
	return size
}

// walker lists the files under a folder. It follows symbolic links, but not round a loop.
type walker struct {
	ctx         context.Context
	root        string
	destination fs.FileInfo // left out, where it lies inside the source
	files       []file
	folders     []string // at the top level
	leftOut     []string
}

func listFolder(ctx context.Context, root string, dest dataset.Place, opts *Options, knownClasses []string) (*source, error) {
	if scheme, _, isURL := strings.Cut(root, "://"); isURL {
		return nil, fmt.Errorf("pack reads a local folder, and not %s://", scheme)
	}
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", root)
	}
	w := &walker{ctx: ctx, root: root}
	if !dest.IsRemote() {
		if w.destination, _ = os.Stat(dest.URL("")); os.SameFile(w.destination, info) {
			return nil, fmt.Errorf("%s is both the source and the destination", root)
		}
	}
	if err := w.walk("", []fs.FileInfo{info}); err != nil {
		return nil, err
	}
	if len(w.leftOut) > 0 {
		opts.Logger.Warn(fmt.Sprintf("left out %d hidden, system or extensionless files and folders, such as %q", len(w.leftOut), w.leftOut[0]))
	}
	if len(w.files) == 0 {
		return nil, fmt.Errorf("%s: the source is empty: it has no files to pack", root)
	}
	s := &source{root: root, leftOut: len(w.leftOut)}
	if s.samples, err = group(w.files, opts.Stem); err != nil {
		return nil, err
	}
	if opts.Classes {
		return s, s.addClasses(w.folders, knownClasses)
	}
	if len(w.folders) > 1 && !slices.ContainsFunc(s.samples, func(s sample) bool { return len(s.files) > 1 || !strings.Contains(s.key, "/") }) {
		opts.Logger.Warn("the samples have no labels; if the folders are classes, pass --classes")
	}
	return s, nil
}

func isClutter(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains([]string{"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}, strings.ToLower(name))
}

func (w *walker) walk(folder string, ancestors []fs.FileInfo) error {
	entries, err := os.ReadDir(filepath.Join(w.root, folder))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if isClutter(entry.Name()) {
			w.leftOut = append(w.leftOut, name)
			continue
		}
		info, err := os.Stat(filepath.Join(w.root, name))
		switch {
		case w.ctx.Err() != nil:
			return w.ctx.Err()
		case err != nil:
			return err
		case info.IsDir():
			if os.SameFile(info, w.destination) || slices.ContainsFunc(ancestors, func(above fs.FileInfo) bool { return os.SameFile(above, info) }) {
				continue
			}
			if folder == "" {
				w.folders = append(w.folders, name)
			}
			if err := w.walk(name, append(ancestors, info)); err != nil {
				return err
			}
		case !info.Mode().IsRegular() || len(path.Ext(name)) < 2:
			w.leftOut = append(w.leftOut, name)
		default:
			w.files = append(w.files, file{path: name, size: info.Size(), modified: info.ModTime().UnixNano()})
		}
	}
	return nil
}

// addClasses numbers folders as torchvision's ImageFolder does. Known classes keep their numbers.
func (s *source) addClasses(folders, known []string) error {
	numbers := map[string]string{}
	for _, name := range slices.Concat(known, folders) {
		if numbers[name] == "" {
			numbers[name], s.classes = fmt.Sprint(len(s.classes)), append(s.classes, name)
		}
	}
	for i := range s.samples {
		sample := &s.samples[i]
		folder, _, inFolder := strings.Cut(sample.key, "/")
		if !inFolder {
			return fmt.Errorf("--classes: %s is in no folder, so it has no class", sample.files[0].path)
		}
		if sample.has("cls") {
			return fmt.Errorf("--classes: sample %q has a cls file already", sample.key)
		}
		sample.files = append(sample.files, file{field: "cls", text: numbers[folder], size: int64(len(numbers[folder]))})
		slices.SortFunc(sample.files, byField)
	}
	return nil
}

package kinds

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/source/table"
)

// rowSource makes a sample of each row of some tables.
type rowSource struct {
	*source.Intake
	all, tables []tableFile // the second are this part's
}

type tableFile struct {
	place dataset.Place
	name  string
	stem  string // begins the keys of rows that have none
}

var notInField = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\pL\pN_-]+`) })

func openRows(l location) (source.Origin, error) {
	in, locations := l.Intake, l.expanded
	if o := in.Opts; o.Classes || o.SeparatePictures || o.Labels+o.LabelsRoot+o.Stem != "" {
		return nil, fmt.Errorf("%w: %s holds rows, which take no --classes, --labels, --stem or --separate-pictures (see --class-column)", source.ErrOptions, in.Name)
	}
	if len(locations) == 0 {
		return nil, fmt.Errorf("%s: it has no JSON Lines, Parquet or CSV files", in.Name)
	}
	s := &rowSource{Intake: in}
	var urls []string
	for _, location := range locations {
		place, name, err := in.Stores.File(in.Ctx, location)
		if err != nil {
			return nil, err
		}
		s.tables, urls = append(s.tables, tableFile{place: place, name: name}), append(urls, place.URL(name))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(urls)))) < len(urls) {
		return nil, fmt.Errorf("%s: the source names a file twice, which would repeat its samples", in.Name)
	}
	common, _ := path.Split(urls[0])
	for _, url := range urls {
		for !strings.HasPrefix(url, common) {
			common, _ = path.Split(strings.TrimSuffix(common, "/"))
		}
	}
	for i, url := range urls {
		s.tables[i].stem, _ = filename.CutLast(compressed.TrimEnding(url[len(common):]))
	}
	s.all = s.tables
	if in.Opts.ClassColumn == "" { // or every part has to see every class
		s.tables = source.ShareOf(in, s.tables, func(t tableFile) (string, int64) { return t.stem, 0 })
	}
	return s, nil
}

func (s *rowSource) Identify(w io.Writer) error {
	for _, t := range s.all {
		if err := s.IdentifyFile(w, t.place, t.name); err != nil {
			return err
		}
	}
	return nil
}

func (s *rowSource) Each(visit func(*source.Sample) error) error {
	var given labels.Columns
	var strays source.Tally
	for _, t := range s.tables {
		if err := labels.ReadTable(s.Intake, t.place, t.name, []string{cmp.Or(s.Opts.KeyColumn, "key"), "id"}, func(opened *table.Table) (err error) {
			if given, err = labels.ColumnsOf(s.Intake, opened, true); err != nil {
				return err
			}
			var current source.Sample
			number := 0
			err = opened.Rows(func(row table.Row) error {
				current, number = source.Sample{Key: fmt.Sprintf("%s-%09d", t.stem, number), Fields: current.Fields[:0]}, number+1
				if i := row.Index(labels.NeMoColumn); number == 1 && i >= 0 && row.Cells[i].File == nil {
					s.Warn("%s names sound files, and only its rows are packed (to pack the sound, name its folder as the source and this file with --labels)", t.name)
				}
				switch {
				case row.Stray == "" || s.Opts.Incomplete == source.Keep:
				case s.Opts.Incomplete == source.Skip:
					strays.Add("%v of %s", row.Place, t.name)
					return nil
				default:
					return fmt.Errorf("%v may be no sample: %s (--incomplete skip leaves such lines out, and keep packs them)", row.Place, row.Stray)
				}
				err := s.fill(&current, row, &given)
				if err == nil {
					err = visit(&current)
				}
				return labels.AtRow(row, err)
			})
			return cmp.Or(err, given.CheckSeen())
		}); err != nil {
			return err
		}
	}
	if s.Skipped += strays.Count; strays.Count > 0 {
		s.Warn("left out %s like notes or sums, such as %v", strays.Counted("line that looks", "lines that look"), &strays)
	}
	return nil
}

func (s *rowSource) fill(current *source.Sample, row table.Row, given *labels.Columns) error {
	key := ""
	if i := row.Index(cmp.Or(s.Opts.KeyColumn, "__key__")); i >= 0 && (s.Opts.KeyColumn != "" || row.Cells[i].Column == "__key__") {
		key = row.Cells[i].AsTyped()
	}
	if key == "" && s.Opts.KeyColumn != "" {
		return fmt.Errorf("it has no value in the column %q (its columns are %s)", s.Opts.KeyColumn, row.Columns())
	}
	current.Key = filename.KeyOf(filename.MemberPath(cmp.Or(key, current.Key)))
	read, err := given.Label(row, true)
	if err == nil {
		err = read.AddTo(current, s.Opts)
	}
	files := 0
	for _, cell := range row.Cells {
		if cell.MayHoldFile {
			files++
		}
	}
	add := func(name string, file table.Cell, column string) {
		if file.File == nil || err != nil {
			return
		}
		name += endingOf(file)
		if files > 1 || current.Index(name) >= 0 {
			name = notInField().ReplaceAllString(strings.ToLower(column), "_") + "." + name
		}
		err = current.Add(source.Inline(name, file.File), "the column "+column)
	}
	for _, cell := range row.Cells {
		add("", cell, cell.Column)
		for number, file := range cell.Files {
			s.HasLists = true
			add(fmt.Sprint(number, "."), file, cell.Column)
		}
	}
	return err
}

// endingOf names a file in a cell by its content or, where that does not tell, by its path.
func endingOf(cell table.Cell) string {
	byContent := map[string]string{
		"image/jpeg": "jpg", "image/png": "png", "image/webp": "webp", "image/gif": "gif", "image/bmp": "bmp",
		"audio/wave": "wav", "application/ogg": "ogg", "application/pdf": "pdf",
	}[http.DetectContentType(cell.File)]
	for magic, ending := range map[string]string{"II*\x00": "tiff", "MM\x00*": "tiff", "fLaC": "flac", "\x93NUMPY": "npy"} {
		if len(cell.File) > len(magic) && string(cell.File[:len(magic)]) == magic {
			byContent = ending
		}
	}
	_, byPath := filename.CutLast(cell.Text())
	if notInField().MatchString(byPath) {
		byPath = ""
	}
	if byContent == "bmp" && byPath == "" && (len(cell.File) < 10 || string(cell.File[6:10]) != "\x00\x00\x00\x00") {
		byContent = "" // any bytes may begin with BM
	}
	return cmp.Or(byContent, filename.FieldName(byPath), "bin")
}

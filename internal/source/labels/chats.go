package labels

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

var (
	chatColumns  = []string{"conversations", "messages"}
	mediaColumns = []string{"image", "images", "audio", "audios", "video", "videos"}
)

// RowSample is a row that is a sample by itself, with the files that it names.
type RowSample struct {
	Key    string
	Fields []source.Field
	Label
}

// JoinFiles is Join for loose files. A table of chats, such as LLaVA's, gives a sample for each row instead, since its rows
// name any number of files and may share them.
func JoinFiles(in *source.Intake, samples filename.Groups, isArchive bool) (labels []Label, rows []RowSample, err error) {
	j := &chatJoiner{joiner: newJoiner(in, isArchive), keys: map[string]int{}}
	j.use(samples)
	err = j.join([]string{in.Opts.Labels}, j.begin, func(row table.Row) error {
		if j.areChats {
			return j.addChat(row)
		}
		return j.add(row)
	})
	if j.areChats && err == nil && j.withoutRow.Count == samples.Count() {
		err = setting.Errorf("%s: no row names any of the files: one has %v, and a file is %q (see {labels-root})", in.Opts.Labels, &j.withoutFile, samples.Files[0].Path)
	}
	return j.labels, j.rows, err
}

type chatJoiner struct {
	*joiner
	areChats bool
	rows     []RowSample
	keys     map[string]int // how often each was wanted
}

func (j *chatJoiner) columnOfFiles(row table.Row) int {
	return slices.IndexFunc(row.Cells, func(c table.Cell) bool {
		isNamed := table.SameName(c.Column, j.key.given) || (j.key.given == "" && slices.Contains(mediaColumns, c.Column))
		return isNamed && c.Text() != ""
	})
}

func (j *chatJoiner) begin(t *table.Table) error {
	err := t.Rows(func(row table.Row) error {
		isChat := slices.ContainsFunc(row.Cells, func(c table.Cell) bool { return slices.Contains(chatColumns, c.Column) })
		at := j.columnOfFiles(row)
		if !isChat || j.Opts.RepeatedRows != "" || j.Opts.Segments != nil {
			return errFound
		}
		if at >= 0 {
			j.areChats, j.key.name = true, row.Cells[at].Column
			return errFound
		}
		return j.Ctx.Err()
	})
	if err != nil && !errors.Is(err, errFound) {
		return err
	}
	if !j.areChats {
		return j.key.choose(t, j.Ctx.Err)
	}
	j.HasLists = true
	j.Guess("each chat is a sample, and files that none names are left out ({repeated-rows})")
	return nil
}

func (j *chatJoiner) addChat(row table.Row) (err error) {
	var names []string
	at, isList := j.columnOfFiles(row), false
	if at >= 0 {
		names, isList = []string{row.Cells[at].AsTyped()}, strings.HasPrefix(row.Cells[at].JSON, "[")
	}
	if isList {
		names = nil
		for _, name := range gjson.Parse(row.Cells[at].JSON).Array() {
			names = append(names, name.String())
		}
	} else if at >= 0 {
		row.Cells = slices.Concat(row.Cells[:at], row.Cells[at+1:])
	}
	stem, _ := naming.CutLast(path.Base(j.Opts.Labels))
	sample := RowSample{Key: naming.KeyOf(rows.NumberedKey(stem, int64(row.Place.Number-1)))}
	for number, name := range names {
		m := j.finder.find(name)
		isUsable, err := j.accepts(m, name, row.Place)
		if !isUsable {
			return err
		}
		files := j.finder.At(m.sample)
		j.labels[m.sample].JSON = "{}" // it has a row
		if number == 0 {
			sample.Key = files[0].Key
		}
		if isList {
			file := namedAmong(files, name)
			files = []filename.File{{File: file.File, Field: fmt.Sprint(number, ".", file.Field)}}
		}
		for _, file := range files {
			sample.Fields = append(sample.Fields, source.Field{Name: file.Field, File: file.File})
		}
	}
	slices.SortFunc(sample.Fields, func(a, b source.Field) int { return strings.Compare(a.Name, b.Name) })
	sample.Key = j.unusedKey(sample.Key)
	sample.Label, err = j.Label(row, false)
	j.rows = append(j.rows, sample)
	return err
}

// namedAmong picks a file from those of one stem. Where the name has another ending, it is the first picture or sound.
func namedAmong(files []filename.File, name string) filename.File {
	at := slices.IndexFunc(files, func(f filename.File) bool { return path.Base(f.Path) == path.Base(plainPath(name)) })
	if at < 0 {
		at = slices.IndexFunc(files, func(f filename.File) bool { return isMediaField(f.Field) })
	}
	return files[max(0, at)]
}

// unusedKey numbers the later samples that want one key.
func (j *chatJoiner) unusedKey(wanted string) string {
	key := wanted
	for j.keys[key] > 0 {
		key = fmt.Sprint(wanted, "_", j.keys[wanted])
		j.keys[wanted]++
	}
	j.keys[key] = 1
	return key
}

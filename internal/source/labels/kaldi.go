package labels

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/store"
)

const kaldiRecording = "recording"

func isKaldi(name string) bool { return path.Base(name) == "segments" }

// kaldiFolder reads Kaldi's file segments as a table, with what wav.scp, text and utt2spk beside it say.
type kaldiFolder struct {
	in    *source.Intake
	place dataset.Place
}

func (k kaldiFolder) lines(content *io.SectionReader) ([]string, error) {
	text, err := k.in.Decoder().ReadAll(content, int(content.Size()))
	return strings.Split(text, "\n"), err
}

// beside maps the first word of each line of a file to the other words. It is empty without the file.
func (k kaldiFolder) beside(name string) (map[string][]string, error) {
	content, err := k.in.Open(k.place, name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer content.Close()
	lines, err := k.lines(content.SectionReader)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	values := map[string][]string{}
	for _, line := range lines {
		if words := strings.Fields(line); len(words) > 0 {
			values[words[0]] = words[1:]
		}
	}
	return values, nil
}

func (k kaldiFolder) open(_ string, content *io.SectionReader, _ table.Options) (*table.Table, error) {
	lines, err := k.lines(content)
	files, filesErr := k.beside("wav.scp")
	texts, textsErr := k.beside("text")
	speakers, speakersErr := k.beside("utt2spk")
	return &table.Table{Rows: func(visit func(table.Row) error) error {
		for number, line := range lines {
			row, words := table.Row{Place: table.Place{Unit: "line", Number: number + 1}}, strings.Fields(line)
			if len(words) == 0 {
				continue
			} else if len(words) != 4 {
				return fmt.Errorf("%v must have an utterance, a recording, a start and an end", row.Place)
			}
			add := func(column string, value any) {
				text, _ := json.Marshal(value) // what is no number is refused as a time
				row.Cells = append(row.Cells, table.Cell{Column: column, JSON: cmp.Or(string(text), "null")})
			}
			add("file_name", fileAmong(files[words[1]], words[1]))
			add("__key__", words[0])
			add(kaldiRecording, words[1])
			for i, column := range []string{"start", "end"} {
				if seconds, err := strconv.ParseFloat(words[2+i], 64); err == nil {
					add(column, seconds)
				} else {
					add(column, words[2+i])
				}
			}
			if text, has := texts[words[0]]; has {
				add("text", strings.Join(text, " "))
			}
			if speaker, has := speakers[words[0]]; has {
				add("speaker", strings.Join(speaker, " "))
			}
			if err := visit(row); err != nil {
				return err
			}
		}
		return nil
	}}, errors.Join(err, filesErr, textsErr, speakersErr)
}

// fileAmong finds the file in a line of wav.scp, which may be a command. That is never run.
func fileAmong(words []string, otherwise string) string {
	if at := slices.IndexFunc(words, func(word string) bool { return strings.Contains(word, ".") && sound.IsField(table.Ending(word)) }); at >= 0 {
		return words[at]
	}
	return otherwise
}

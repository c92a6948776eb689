// Package rows makes samples of a table's rows, for pack and for the readers of tables alike.
package rows

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/naming"
)

// KeyColumn holds the keys, where a table has them.
const KeyColumn = "__key__"

// Stems returns what begins the keys in each of some tables: its path below the folder that they share.
func Stems(urls []string) (stems []string) {
	common, _ := path.Split(urls[0])
	for _, url := range urls {
		for !strings.HasPrefix(url, common) {
			common, _ = path.Split(strings.TrimSuffix(common, "/"))
		}
	}
	for _, url := range urls {
		stem, _ := naming.CutLast(compressed.TrimEnding(url[len(common):]))
		stems = append(stems, strings.TrimSuffix(NamedKey(stem+"-"), "-"))
	}
	return stems
}

// NamedKey is the key that a cell's text gives.
func NamedKey(text string) string { return naming.KeyOf(naming.MemberPath(text)) }

// NumberedKey is the key of a row that has none, counted from 0.
func NumberedKey(stem string, number int64) string {
	digits := strconv.FormatInt(number, 10)
	return stem + "-000000000"[:max(1, 10-len(digits))] + digits
}

// OwnKey is empty unless the row has a value in KeyColumn.
func OwnKey(row table.Row) string {
	for _, cell := range row.Cells {
		if cell.Column == KeyColumn && cell.AsTyped() != "" {
			return NamedKey(cell.AsTyped())
		}
	}
	return ""
}

// ClassOf returns a cell's class as a name or a number. It is empty for none.
func ClassOf(cell table.Cell) (string, error) {
	value := strings.TrimSpace(cell.Text())
	switch {
	case strings.ContainsAny(cell.JSON[:1], "[{"):
		return "", fmt.Errorf("the class %.40s is not one name or number", cell.JSON)
	case cell.JSON[0] != '"':
		value = strings.TrimSuffix(value, ".0") // pandas makes floats of a column with a gap
	}
	return value, nil
}

// PlaceOfClass reads a value of a ClassLabel column. It is -1 for none, which is also how Hugging Face hides a label.
func PlaceOfClass(value string, classes int) (int, error) {
	place, err := strconv.Atoi(cmp.Or(value, "-1"))
	if err != nil || place < -1 || place >= classes {
		return 0, fmt.Errorf("the class %s is none of the table's %d", value, classes)
	}
	return place, nil
}

var notInField = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\pL\pN_-]+`) })

// fieldPrefix begins the fields of a column's files, where their endings do not tell them apart.
func fieldPrefix(column string) string {
	return notInField().ReplaceAllString(strings.ToLower(column), "_") + "."
}

// EachFile names the files in a row's cells. isTaken says which fields the sample has so far.
func EachFile(row table.Row, isTaken func(field string) bool, add func(field string, content []byte, column string) error) (err error) {
	columns := 0
	for _, cell := range row.Cells {
		if cell.MayHoldFile {
			columns++
		}
	}
	name := func(field string, file table.Cell, column string) {
		if file.File == nil || err != nil {
			return
		}
		field += endingOf(file)
		if columns > 1 || isTaken(field) {
			field = fieldPrefix(column) + field
		}
		err = add(field, file.File, column)
	}
	for _, cell := range row.Cells {
		name("", cell, cell.Column)
		for number, file := range cell.Files {
			name(strconv.Itoa(number)+".", file, cell.Column)
		}
	}
	return err
}

var (
	endingsByType = map[string]string{
		"image/jpeg": "jpg", "image/png": "png", "image/webp": "webp", "image/gif": "gif", "image/bmp": "bmp",
		"audio/wave": "wav", "application/ogg": "ogg", "application/pdf": "pdf",
	}
	endingsByMagic = [][2]string{{"II*\x00", "tiff"}, {"MM\x00*", "tiff"}, {"fLaC", "flac"}, {"\x93NUMPY", "npy"}}
)

// endingOf names a file in a cell by its content or, where that does not tell, by its path.
func endingOf(cell table.Cell) string {
	byContent := endingsByType[http.DetectContentType(cell.File)]
	for _, each := range endingsByMagic {
		if magic := each[0]; len(cell.File) > len(magic) && string(cell.File[:len(magic)]) == magic {
			byContent = each[1]
		}
	}
	if byContent != "" && byContent != "bmp" {
		return byContent
	}
	_, byPath := naming.CutLast(cell.Text())
	if notInField().MatchString(byPath) {
		byPath = ""
	}
	if byPath == "" && (len(cell.File) < 10 || string(cell.File[6:10]) != "\x00\x00\x00\x00") {
		byContent = "" // any bytes may begin with BM
	}
	return cmp.Or(byContent, naming.FieldName(byPath), "bin")
}

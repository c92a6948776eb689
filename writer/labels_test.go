package writer_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func TestLabelFilesAsPeopleSaveThem(t *testing.T) {
	source := texts("d/007.jpg", "1", "d/caf\u00e9.v2.JPEG", "2").Write(t)
	want := texts(
		"d/007.jpg", "1", "d/007.cls", "1", "d/007.txt", "a, b", "d/007.json", `{"kind":"é","text":"a, b","code":"01","n":1.5}`,
		"d/café_v2.jpg", "2", "d/café_v2.cls", "0", "d/café_v2.txt", "c", "d/café_v2.json", `{"kind":"cat","text":"c","code":"2","n":null}`,
	)
	type row struct {
		Path string   `parquet:"path"`
		Kind string   `parquet:"kind"`
		Text string   `parquet:"text"`
		Code string   `parquet:"code"`
		N    *float64 `parquet:"n"`
	}
	var table bytes.Buffer
	check.NoError(t, parquet.Write(&table, []row{{"d/007.jpg", "é", "a, b", "01", new(1.5)}, {"d/café.v2.JPEG", "cat", "c", "2", nil}}))
	const first, second = `"kind":"\u00e9", "text":"a, b", "code":"01", "n":1.5`, `"kind":"cat", "text":"c", "code":"2", "n":NaN`
	for name, text := range map[string]string{
		"clean.csv":     "file_name,kind,text,code,n\nd/007.jpg,é,\"a, b\",01,1.5\nd/café.v2.JPEG,cat,c,2,\n",
		"excel.csv":     "sep=;\r\nMy labels;;;;\r\n;;;;\r\nFile Name;KIND;Text;Code;N;\r\n.\\d\\007.jpg;é;a, b;=\"01\";1,5;\r\n\r\nC:\\data\\d\\café.v2.jpg;cat;c;2;N/A;\r\n",
		"stems.tsv":     "\ufeffid\tkind\ttext\tcode\tn\r007\té\ta, b\t01\t1.5\rcafe\u0301.v2\tcat\tc\t2\r",
		"list.json":     `[{"image":"./d/007.jpg",` + first + "},\n" + `{"image":"d/café.v2.JPEG",` + second + "}]",
		"wrapped.json":  `{"version":1,"data":[{"image":"007.jpg",` + first + `},{"image":"café.v2.JPEG",` + second + "}]}",
		"by-name.json":  `{"007.jpg":{` + first + `},"café.v2.JPEG":{` + second + "}}",
		"pandas.json":   `{"file":{"0":"007","1":"café.v2"},"kind":{"0":"é","1":"cat"},"text":{"0":"a, b","1":"c"},"code":{"0":"01","1":"2"},"n":{"0":1.5,"1":null}}`,
		"lines.jsonl":   "\ufeff" + `{"path":"d/007",` + first + "}\r\n\r\n" + `{"Path":"d/café_v2",` + second + "}",
		"lines.json":    `{"path":"d/007",` + first + "}\n" + `{"path":"d/café.v2",` + second + "}",
		"table.parquet": table.String(),
	} {
		t.Run(name, func(t *testing.T) {
			labels := filepath.Join(source, name) // where it must not become a sample
			check.NoError(t, os.WriteFile(labels, []byte(text), 0o666))
			defer os.Remove(labels)
			got := mustPack(t, source, writer.Options{Labels: labels, ClassColumn: "Kind", CaptionColumn: "text", Incomplete: writer.Fail})
			check.Equal(t, got.Classes, []string{"cat", "é"})
			expectContent(t, got.dest, want)
		})
	}
}

func TestRowsAndFilesThatDoNotPairAreReported(t *testing.T) {
	source := texts("1.jpg", "", "2.jpg", "", "3.jpg", "", "007.jpg", "", "5.jpg", "").Write(t)
	opts := writer.Options{Labels: saved(t, "l.csv", []byte("id,image,y\n5,1.jpg,4\n3,2.jpg,10\n2,2.jpg,9\n5,1.jpg,4\n1,7.jpg,1\n")), ClassColumn: "y"}
	expectRefusal(t, source, opts, "line 4", `"2.jpg" has an earlier row`, `Options.RepeatedRows "list"`)
	opts.RepeatedRows = writer.FirstRow
	got := mustPack(t, source, opts)
	got.expectWarnings(t, `1 row has no file, such as "7.jpg" (line 6)`, `3 files have no row, such as "007.jpg", "3.jpg", "5.jpg"`,
		`2 rows are repeated, and only the first is used, such as "2.jpg" (line 4), "1.jpg" (line 5)`)
	check.Equal(t, got.Fields, map[string]int64{"jpg": 5, "cls": 2, "json": 2})

	opts.Incomplete = writer.Skip
	expectContent(t, mustPack(t, source, opts).dest, texts("1.jpg", "", "1.cls", "4", "1.json", `{"id":5,"y":4}`, "2.jpg", "", "2.cls", "10", "2.json", `{"id":3,"y":10}`))
	opts.Incomplete = writer.Fail
	expectRefusal(t, source, opts, "1 row has no file", "3 files have no row")
}

func TestAmbiguousLabelsAreRefused(t *testing.T) {
	source := named("a/1.jpg", "b/1.jpg", "a/2.jpg", "a/3.jpg", "a/3.json").Write(t)
	for text, want := range map[string]string{
		"file,y\n1.jpg,x":                  `line 2: "1.jpg" may be a/1.jpg or b/1.jpg`,
		"2.jpg,x\n3.jpg,y":                 "Options.Header",
		"file,y\n2.txt,x":                  `the column "file" has "2.txt"`,
		"file,y\n2.jpg,a, b":               "line 2 has 3 cells",
		"file,y\n2.jpg,\"a\na/1.jpg,b":     "line 2: extraneous or missing",
		"file,y,y\n2.jpg,a,b":              `two columns are named "y"`,
		"file,y\n":                         "no rows",
		"file,z\n2.jpg,x":                  `no column "y"`,
		"file,y\n3.jpg,x":                  `"a/3" has a field json already`,
		`[{"file":"2.jpg","y":["a","b"]}]`: "not one name or number",
		`{"images":[{"id":1}],"annotations":[{"id":2}]}`: "annotation 1 has the image_id",
	} {
		expectRefusal(t, source, writer.Options{Labels: saved(t, "labels.txt", []byte(text)), ClassColumn: "y"}, want)
	}
}

func TestDoubtfulLabelsAreReported(t *testing.T) {
	opts := writer.Options{Labels: saved(t, "l.csv", []byte("id;y\n1;Cat\n2;cat.\n")), ClassColumn: "y", Fields: []string{"cls"}}
	mustPack(t, named("1.jpg", "2.jpg").Write(t), opts).expectWarnings(t, `"Cat" and "cat."`)
	opts = writer.Options{Labels: saved(t, "l.csv", []byte("id;y;n\n1;;1,200\n")), ClassColumn: "y"}
	mustPack(t, named("1.jpg").Write(t), opts).expectWarnings(t, `the column "y" has no values`, `the column "n" stays text`)
}

func TestASecondSplitReusesTheClasses(t *testing.T) {
	train := mustPack(t, named("ant/1.txt", "caf\u00e9/2.txt", "dog/3.txt").Write(t), writer.Options{Classes: true})
	val := named("cafe\u0301/4.txt").Write(t)
	for _, opts := range []writer.Options{
		{ClassesFrom: train.dest, Classes: true}, {ClassesFrom: saved(t, "classes.txt", []byte("ant\r\ncafé\r\ndog\r\n"))},
		{ClassesFrom: train.dest, Labels: saved(t, "l.csv", []byte("id,y\n4,café")), ClassColumn: "y"},
	} {
		opts.Fields = []string{"cls"}
		got := mustPack(t, val, opts)
		check.Equal(t, got.Classes, train.Classes)
		expectContent(t, got.dest, texts("cafe\u0301/4.cls", "1"))
	}
	expectRefusal(t, named("eel/5.txt").Write(t), writer.Options{ClassesFrom: train.dest}, `the class "eel" is not among the 3`)
	expectRefusal(t, val, writer.Options{ClassesFrom: val}, "neither a dataset nor a file")
	expectRefusal(t, named("a/1.jpg", "2.jpg").Write(t), writer.Options{Classes: true}, "2.jpg is in no folder")
}

func TestIncompleteSamples(t *testing.T) {
	source := named("1.jpg", "1.txt", "2.png", "2.txt", "3.jpg", "3.txt", "3.xml", "4.jpg", "README.md").Write(t)
	kept := mustPack(t, source, writer.Options{})
	kept.expectWarnings(t, `2 of 5 samples lack the field txt, such as "4", "README"`, `1 of 5 samples lack the field jpg or png`, `only 1 of 5 samples have the field xml, such as "3"`)
	check.Equal(t, kept.Samples, 5)

	skipped := mustPack(t, source, writer.Options{Incomplete: writer.Skip})
	expectContent(t, skipped.dest, named("1.jpg", "1.txt", "2.png", "2.txt", "3.jpg", "3.txt", "3.xml"))
	check.Equal(t, skipped.Skipped, 2)
	expectContent(t, mustPack(t, source, writer.Options{Incomplete: writer.Skip, Fields: []string{"jpg", "xml"}}).dest, named("3.jpg", "3.xml"))
	expectRefusal(t, source, writer.Options{Incomplete: writer.Fail}, "2 of 5 samples lack the field txt")
	expectRefusal(t, source, writer.Options{Fields: []string{"jpg", "text"}}, "no sample has the field text")
}

func TestALabelFileAmongPicturesIsPointedOut(t *testing.T) {
	mustPack(t, named("1.jpg", "2.jpg", "metadata.jsonl").Write(t), writer.Options{}).expectWarnings(t, `"metadata.jsonl" is packed as a sample`)
	for _, files := range []fixture.Files{named("1.jpg", "1.csv"), named("1.wav", "2.csv")} {
		check.Equal(t, mustPack(t, files.Write(t), writer.Options{}).log.Count("Options.Labels"), 0)
	}
}

func TestSeveralRowsForAPictureBecomeAList(t *testing.T) {
	source, table := named("1.jpg", "2.jpg").Write(t), saved(t, "l.csv", []byte("image,text,y\n1.jpg,a,7\n2.jpg,b,8\n1.jpg,c,9\n"))
	opts := writer.Options{Labels: table, CaptionColumn: "text", RepeatedRows: writer.ListRows, Fields: []string{"json", "txt"}}
	expectContent(t, mustPack(t, source, opts).dest, texts("1.json", `[{"text":"a","y":7},{"text":"c","y":9}]`, "1.txt", "a\nc", "2.json", `[{"text":"b","y":8}]`, "2.txt", "b"))
	opts.ClassColumn = "y"
	expectRefusal(t, source, opts, "different classes")
}

func TestAManifestOfNeMo(t *testing.T) {
	twoSeconds := "RIFF\x24\x7d\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x40\x1f\x00\x00\x80\x3e\x00\x00\x02\x00\x10\x00data\x00\x7d\x00\x00" + strings.Repeat("\x00", 32000)
	files := texts("a.wav", twoSeconds, "b.wav", twoSeconds).Write(t)
	manifest := func(ofB string) writer.Options {
		rows := `{"audio_filepath":"/corpus/a.wav","text":"one","offset":0,"duration":1.98}` + "\n" + `{"audio_filepath":"/corpus/b.wav","text":"two",` + ofB + "}\n"
		return writer.Options{Labels: saved(t, "manifest.json", []byte(rows)), CaptionColumn: "text", Incomplete: writer.Keep}
	}
	for _, source := range []string{files, mustPack(t, files, writer.Options{}).dest} {
		got, err := readBack(t, mustPack(t, source, manifest(`"offset":null`)).dest)
		check.NoError(t, err)
		check.Equal(t, []string{string(got["a.txt"]), string(got["b.txt"]), string(got["a.wav"])}, []string{"one", "two", twoSeconds})
		expectRefusal(t, source, manifest(`"offset":1.5,"duration":1`), "line 2", `1.5 to 2.5 s of "b", which lasts 2.000 s`)
		expectRefusal(t, source, manifest(`"offset":"n/a","duration":1`), "line 2", `its offset is "n/a"`)
		expectRefusal(t, source, manifest(`"offset":0.5,"duration":"1 s"`), "line 2", `its duration is "1 s"`)
		for _, part := range []string{`"offset":1.5`, `"offset":null,"duration":1`} {
			check.Equal(t, mustPack(t, source, manifest(part)).Fields, map[string]int64{"json": 2, "txt": 2, "wav": 1, "flac": 1})
		}
	}
	opts := manifest(`"offset":1.5`)
	opts.RepeatedRows = writer.ListRows
	opts.CaptionColumn = ""
	check.Equal(t, mustPack(t, files, opts).Fields, map[string]int64{"json": 2, "wav": 2})
	mustPack(t, opts.Labels, writer.Options{}).expectWarnings(t, "only its rows are packed")
}

func TestOneFormatOfSoundOrVideoStandsForAnother(t *testing.T) {
	files := named("1.wav", "1.mp4", "2.wav", "2.mp4", "3.flac", "3.webm")
	expectContent(t, mustPack(t, files.Write(t), writer.Options{Incomplete: writer.Skip}).dest, files)
}

func TestLabelsForShardsWithoutSamplesAreRefused(t *testing.T) {
	empty := make([]byte, tarshard.TrailerSize)
	source := fixture.Files{"a-0.tar": empty, "a-1.tar": empty}.Write(t)
	expectRefusal(t, source, writer.Options{Labels: saved(t, "labels.csv", []byte("file,label\na.jpg,x\n"))}, "no samples to give labels to")
}

package writer_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func (p packed) expectGuess(t *testing.T, part string) {
	t.Helper()
	check.True(t, slices.ContainsFunc(p.Guesses, func(guess string) bool { return strings.Contains(guess, part) }), "no guess says %s: %q", part, p.Guesses)
}

// captionsFrom packs the column label as txt, and nothing else.
func captionsFrom(t *testing.T, table string) writer.Options {
	return writer.Options{Labels: saved(t, "labels.csv", []byte(table)), CaptionColumn: "label", Fields: []string{"txt"}}
}

func TestTheKeyColumnIsGuessedOnlyWithOneReading(t *testing.T) {
	source, want := named("1.jpg", "2.jpg", "3.jpg").Write(t), texts("1.txt", "one", "2.txt", "two", "3.txt", "three")
	for _, rows := range []string{"1,3.jpg,three\n2,1.jpg,one\n3,2.jpg,two", "1,3,three\n2,1,one\n3,2,two"} {
		opts := captionsFrom(t, "id,photo,label\n"+rows)
		expectRefusal(t, source, opts, "line 2 names 3.jpg", "Options.KeyColumn")
		opts.KeyColumn = "photo"
		expectContent(t, mustPack(t, source, opts).dest, want)
	}
	for column, table := range map[string]string{
		"photo":    "photo,label\n3.jpg,three\n1.jpg,one\n2.jpg,two",
		"id":       "id,photo,stars,label\n3,3.jpg,1,three\n1,1.jpg,1,one\n2,2.jpg,3,two",
		"image_id": "id,image_id,label\n1,3,three\n2,1,one\n3,2,two",
	} {
		got := mustPack(t, source, captionsFrom(t, table))
		expectContent(t, got.dest, want)
		got.expectGuess(t, fmt.Sprintf("the column %q names the files", column))
	}
}

func TestARowInAnotherFolderIsNoMatch(t *testing.T) {
	data := named("train/img/1.jpg", "test/img/1.jpg", "cats/1.jpg").Write(t)
	source, dog := data+"/test/img", texts("1.txt", "dog")
	for _, prefix := range []string{"", "../", data + "/", "/mnt/old/", `D:\old\`} {
		expectContent(t, mustPack(t, source, captionsFrom(t, "file,label\n"+prefix+"train/img/1.jpg,cat\n"+prefix+"test/img/1.jpg,dog")).dest, dog)
		expectRefusal(t, source, captionsFrom(t, "file,label\n"+prefix+"train/img/1.jpg,cat"), "Options.LabelsRoot")
	}
	expectRefusal(t, source, captionsFrom(t, "file,label\n"+data+"/cats/1.jpg,cat"), "Options.LabelsRoot")
	expectRefusal(t, source, captionsFrom(t, "file,label\n/old/a/1.jpg,cat\n/old/b/1.jpg,dog"), `"old/a" or "old/b"`, "Options.LabelsRoot")
	mustPack(t, source, captionsFrom(t, "file,label\n/old/b/1.jpg,dog")).expectGuess(t, `"old/b"`)

	opts := captionsFrom(t, "file,label\na/1.jpg,cat\nb/1.jpg,dog")
	expectContent(t, mustPack(t, saved(t, "b.zip", zipped(t, named("1.jpg"))), opts).dest, dog)
	opts.LabelsRoot = "b/"
	got := mustPack(t, source, opts)
	expectContent(t, got.dest, dog)
	got.expectWarnings(t, `1 row names another folder than the source (see Options.LabelsRoot), such as "a/1.jpg" (line 2)`)
}

func TestARowWithAnotherEndingMatchesByStem(t *testing.T) {
	got := mustPack(t, named("a.jpg", "b.jpg", "c.flac").Write(t), captionsFrom(t, "file,label\na.png,A\nb.png,wrong\nb.jpg,B\nc.wav,C"))
	expectContent(t, got.dest, texts("a.txt", "A", "b.txt", "B", "c.txt", "C"))
	got.expectGuess(t, `2 rows are matched by stem`)
	got.expectWarnings(t, `1 row has no file, such as "b.png"`)
}

func TestKeyListsTakeTheNamesOfFiles(t *testing.T) {
	source := named("a.jpg", "cat.0.jpg", "cat.jpg", "cafe\u0301/a.jpg").Write(t)
	got := mustPack(t, source, writer.Options{DropKeys: []string{"a.jpg", "cat.0", "café/a", "typo"}})
	expectContent(t, got.dest, named("cat.jpg"))
	got.expectWarnings(t, `Options.DropKeys: no sample matches 1 of its 4 keys, such as "typo"`)
}

func TestCaptionsAndKeysStayAsTyped(t *testing.T) {
	expectContent(t, mustPack(t, named("a.jpg", "b.jpg").Write(t), captionsFrom(t, "id,label\na,TRUE\nb,N/A")).dest, texts("a.txt", "TRUE", "b.txt", "N/A"))
	expectContent(t, mustPack(t, named("1,5.jpg").Write(t), captionsFrom(t, "id;label\n1,5;1,5")).dest, texts("1,5.txt", "1,5"))
}

func TestEncodingsOfLabelsAndZipNames(t *testing.T) {
	const apple, banana = "\xc6\xbb\xb9\xfb", "\xcf\xe3\xbd\xb6"
	source, opts := named("1.jpg", "2.jpg").Write(t), captionsFrom(t, "id,label\n1,"+apple+"\n2,"+banana)
	_, err := pack(t, source, t.TempDir(), opts)
	check.ErrorContains(t, err, "line 2", "Options.Encoding")
	opts.Encoding = "gbk"
	expectContent(t, mustPack(t, source, opts).dest, texts("1.txt", "苹果", "2.txt", "香蕉"))

	archive := saved(t, "x.zip", zipped(t, named(apple+"/1.jpg", banana+"/2.jpg")))
	_, err = pack(t, archive, t.TempDir(), writer.Options{Classes: true})
	check.ErrorContains(t, err, "Options.Encoding")
	check.Equal(t, mustPack(t, archive, writer.Options{Classes: true, Encoding: "gbk"}).Classes, []string{"苹果", "香蕉"})
}

func TestNotesAndSumsAreNoSamples(t *testing.T) {
	for _, stray := range []string{"exported on Monday", "Total,,3", "TOTAL,all,3"} {
		source := saved(t, "x.csv", []byte("id,kind,n\n1,sum,1\n2,total,2\n"+stray+"\n"))
		expectRefusal(t, source, writer.Options{}, "line 4", "Options.Incomplete")
		check.Equal(t, mustPack(t, source, writer.Options{Incomplete: writer.Keep}).Samples, 3)
		got := mustPack(t, source, writer.Options{Incomplete: writer.Skip, KeyColumn: "id"})
		expectContent(t, got.dest, texts("1.json", `{"id":1,"kind":"sum","n":1}`, "2.json", `{"id":2,"kind":"total","n":2}`))
		got.expectWarnings(t, "line 4 of x.csv")
	}
}

func TestARowOfUnitsIsNoSample(t *testing.T) {
	source := saved(t, "x.csv", []byte("id,weight,n\n,(kg),-\na,1.5,2\n"))
	expectRefusal(t, source, writer.Options{}, "line 2", "units")
	expectContent(t, mustPack(t, source, writer.Options{Incomplete: writer.Skip, KeyColumn: "id"}).dest, texts("a.json", `{"id":"a","weight":1.5,"n":2}`))
}

func TestListsInAJSONObjectMayBeColumns(t *testing.T) {
	source := saved(t, "x.json", []byte(`{"t": ["a", "b", "c"], "y": [1, 2, 3]}`))
	expectRefusal(t, source, writer.Options{}, "columns or rows")
	check.Equal(t, mustPack(t, source, writer.Options{CaptionColumn: "t"}).Samples, 3)
	check.Equal(t, mustPack(t, source, writer.Options{KeyColumn: "key"}).Samples, 2)
}

func TestPicturesThatShareAStem(t *testing.T) {
	source := named("cat/1.jpg", "cat/1.png", "cat/1.txt", "dog/2.jpg").Write(t)
	for _, opts := range []writer.Options{{}, {Classes: true}} {
		expectRefusal(t, source, opts, `such as "cat/1"`, "Options.SeparatePictures", "Options.KeepTogether")
	}
	expectRefusal(t, named("1.wav", "1.mp3", "2.wav").Write(t), writer.Options{}, "several sounds")
	for _, opts := range []writer.Options{{KeepTogether: true}, {Fields: []string{"jpg"}}} {
		check.Equal(t, mustPack(t, source, opts).Samples, 2)
	}
	expectContent(t, mustPack(t, source, writer.Options{Classes: true, SeparatePictures: true}).dest, texts(
		"cat/1_jpg.jpg", "cat/1.jpg", "cat/1_jpg.txt", "cat/1.txt", "cat/1_jpg.cls", "0", "cat/1_png.png", "cat/1.png", "cat/1_png.txt", "cat/1.txt", "cat/1_png.cls", "0",
		"dog/2.jpg", "dog/2.jpg", "dog/2.cls", "1"))

	opts := captionsFrom(t, "file,label\n1.jpg,a\n1.jpeg,b")
	opts.SeparatePictures = true
	expectContent(t, mustPack(t, named("1.jpg", "1.jpeg").Write(t), opts).dest, texts("1_jpg.txt", "a", "1_jpeg.txt", "b"))
	masked := named("cat/1.jpg", "cat/1.png", "dog/2.jpg", "dog/2.png", "dog/notes.txt").Write(t)
	check.Equal(t, mustPack(t, masked, writer.Options{Classes: true}).Fields["png"], 2)
}

func TestFoldersThatAreSplitsAreNoClasses(t *testing.T) {
	source := named("train/cat/1.jpg", "val/cat/2.jpg").Write(t)
	expectRefusal(t, source, writer.Options{Classes: true}, "look like splits", "Options.ClassesFrom")
	check.Equal(t, mustPack(t, source, writer.Options{ClassesFrom: saved(t, "classes.txt", []byte("train\nval"))}).Samples, 2)
	check.Equal(t, mustPack(t, named("train/1.jpg", "car/2.jpg").Write(t), writer.Options{Classes: true}).Classes, []string{"car", "train"})
}

func TestWhatANASAndWindowsLeaveIsLeftOut(t *testing.T) {
	got := mustPack(t, named("@eaDir/x.jpg/thumb.jpg", "#recycle/y.jpg", "cat/@eaDir/a.jpg/thumb.jpg", "cat/a.jpg", "cat/a.jpg:Zone.Identifier").Write(t), writer.Options{Classes: true})
	expectContent(t, got.dest, texts("cat/a.jpg", "cat/a.jpg", "cat/a.cls", "0"))
	check.Equal(t, got.LeftOut, 4)
}

func TestAShardSizeWithoutAUnitIsPointedOut(t *testing.T) {
	source := fixture.Random(1, 4, 10).Write(t)
	mustPack(t, source, writer.Options{ShardSize: 100}).expectWarnings(t, "means 100 bytes, which makes 4 shards")
	check.Equal(t, mustPack(t, source, writer.Options{ShardSize: 100 << 20}).log.Count("Options.ShardSize"), 0)
}

// 7-Zip made the archive, with -mm=Deflate64. Its first file repeats itself from more than 32 KiB back.
func TestDeflate64(t *testing.T) {
	got, err := readBack(t, mustPack(t, "testdata/deflate64.zip", writer.Options{}).dest)
	check.NoError(t, err)
	far := string(got["far.txt"])
	check.True(t, strings.HasSuffix(far, ",298,299,"+far[:600]+strings.Repeat("x", 70000)), "far.txt is wrong")

	archive, err := os.ReadFile("testdata/deflate64.zip")
	check.NoError(t, err)
	archive[500] ^= 1
	expectRefusal(t, saved(t, "x.zip", archive), writer.Options{}, "reading far.txt")
}

func TestTokensMayHaveAName(t *testing.T) {
	ids := npy("uint8", []int{4}, "abcd")
	files, opts := fixture.Files{"a.ids.npy": ids, "a.txt": nil}, writer.Options{SequenceLength: 4}
	want := texts("a-000000000.npy", string(ids), "a-000000000.json", `{"boundaries":[0,4],"documents":["a"],"offset":0}`)
	got := mustPack(t, mustPack(t, files.Write(t), writer.Options{}).dest, opts)
	expectContent(t, got.dest, want)
	got.expectGuess(t, "ids.npy has the tokens")

	files["a.mask.npy"] = npy("uint8", []int{4}, "1111")
	expectRefusal(t, files.Write(t), opts, "ids.npy or mask.npy", "Options.Fields")
	expectRefusal(t, named("a.txt").Write(t), opts, "needs tokens in a field npy", `"a.txt"`)
	opts.Fields = []string{"ids.npy"}
	expectContent(t, mustPack(t, files.Write(t), opts).dest, want)
}

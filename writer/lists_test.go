package writer_test

import (
	"bytes"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

func TestAListOfFilesInACellBecomesNumberedFields(t *testing.T) {
	type file struct {
		Bytes []byte  `parquet:"bytes,optional"`
		Path  *string `parquet:"path"`
	}
	type row struct {
		Images []file `parquet:"images,list"`
		Text   string `parquet:"text"`
	}
	a, b := pictures.JPEG(0, 8, 6), pictures.JPEG(1, 4, 6)
	var table bytes.Buffer
	if err := parquet.Write(&table, []row{{[]file{{a, nil}, {b, nil}}, "two"}, {nil, "none"}, {[]file{{[]byte("x"), new("x.mp3")}}, "named"}}); err != nil {
		t.Fatal(err)
	}
	got := mustPack(t, saved(t, "t.parquet", table.Bytes()), writer.Options{Incomplete: writer.Fail})
	expectContent(t, got.dest, texts(
		"t-000000000.0.jpg", string(a), "t-000000000.1.jpg", string(b), "t-000000000.json", `{"text":"two"}`, "t-000000001.json", `{"text":"none"}`,
		"t-000000002.0.mp3", "x", "t-000000002.json", `{"images":["x.mp3"],"text":"named"}`,
	))
}

func TestEachChatOfLLaVAIsASample(t *testing.T) {
	source := texts("coco/a.jpg", "A", "coco/a_1.jpg", "A1", "gqa/b.png", "B", "unused.jpg", "").Write(t)
	opts := writer.Options{Labels: saved(t, "mix.json", []byte(`[
		{"conversations": 0}, {"image": "coco/a.jpg", "conversations": 1}, {"image": "coco/a_1.jpg", "conversations": 2},
		{"image": "coco/a.jpg", "conversations": 3}, {"image": ["gqa/b.png", "coco/a.jpg"], "conversations": 4}, {"image": "gone.jpg", "conversations": 5}]`))}
	got := mustPack(t, source, opts)
	got.expectWarnings(t, `1 row has no file, such as "gone.jpg"`, `1 file has no row, such as "unused.jpg"`)
	expectContent(t, got.dest, texts(
		"mix-000000000.json", `{"conversations":0}`, "coco/a.jpg", "A", "coco/a.json", `{"conversations":1}`, "coco/a_1.jpg", "A1", "coco/a_1.json", `{"conversations":2}`,
		"coco/a_2.jpg", "A", "coco/a_2.json", `{"conversations":3}`,
		"gqa/b.0.png", "B", "gqa/b.1.jpg", "A", "gqa/b.json", `{"image":["gqa/b.png","coco/a.jpg"],"conversations":4}`,
	))
	expectRefusal(t, texts("other.jpg", "").Write(t), opts, "no row names any of the files")
}

func TestCOCOsAnnotationsGoToTheirPictures(t *testing.T) {
	labels := saved(t, "instances.json", []byte(`{"info": {}, "licenses": [{"id": 1}], "categories": [{"id": 7, "name": "cat"}],
		"annotations": [{"image_id": 2, "bbox": [1, 2.5, 3, 4], "caption": "A cat.\n"}, {"image_id": 2, "segmentation": [[1, 2]], "caption": "Two"}],
		"images": [{"id": 2, "file_name": "1.jpg"}, {"id": 1, "file_name": "2.jpg"}]}`))
	source := texts("1.jpg", "", "2.jpg", "").Write(t)
	first := `{"id":2,"annotations":[{"image_id":2,"bbox":[1,2.5,3,4],"caption":"A cat.\n"},{"image_id":2,"segmentation":[[1,2]],"caption":"Two"}]`
	expectContent(t, mustPack(t, source, writer.Options{Labels: labels}).dest, texts("1.jpg", "", "1.json", first+"}", "2.jpg", "", "2.json", `{"id":1,"annotations":[]}`))
	got := mustPack(t, source, writer.Options{Labels: labels, CaptionColumn: "caption", Fields: []string{"txt"}})
	expectContent(t, got.dest, texts("1.txt", "A cat.\nTwo"))

	labels = saved(t, "test-dev.json", []byte(`{"info": {}, "licenses": [{"id": 1}], "categories": [{"id": 7}], "images": [{"id": 2, "file_name": "1.jpg"}]}`))
	got = mustPack(t, source, writer.Options{Labels: labels, Fields: []string{"json"}})
	expectContent(t, got.dest, texts("1.json", `{"id":2,"annotations":[]}`))
}

package main

import (
	"encoding/base64"
	"fmt"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/browser"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

func TestViewKeepsUsersTextAsText(t *testing.T) {
	const (
		class   = `"><img src=x onerror=alert(1)>`
		stem    = `'"><svg onload=alert(2)>&amp;`
		caption = "</div></title><script>document.title='run'</script><!-- {{.}} \u202e"
		notes   = `{"a": "</pre><iframe src=x>"}`
	)
	long := strings.Repeat("w", 1500)
	packed, _ := fixture.Files{
		class + "/" + stem + ".jpg": pictures.JPEG(0, 640, 480), class + "/" + stem + ".txt": []byte(caption), class + "/" + stem + ".json": []byte(notes),
		"plain/a.jpg": []byte("<svg onload=alert(3)>"), "plain/a.txt": []byte("\ufeffa\x00b\xff"),
		"plain/b.jpg": pictures.JPEG(1, 20, 30), "plain/b.txt": []byte(long),
	}.Pack(t, filepath.Join(t.TempDir(), "<form>"), writer.Options{Classes: true, NoShuffle: true})
	page := filepath.Join(t.TempDir(), "page.html")
	shardctl(t, "view", packed, "--out", page)
	seen := browser.Open(t, page, ".label", ".key", ".caption", "pre", ".name", ".number", ".card .bad")
	check.Equal(t, seen.Title, "Samples of "+packed)
	check.Equal(t, seen.Texts[".label"], []string{class, "plain", "plain"})
	check.Equal(t, seen.Texts[".key"], []string{class + "/" + stem, "plain/a", "plain/b"})
	check.Equal(t, seen.Texts[".caption"], []string{caption, "a␀b\ufffd", long})
	check.Equal(t, seen.Texts["pre"], []string{notes})
	check.Equal(t, seen.Texts[".name"], []string{"plain", class})
	check.Equal(t, seen.Texts[".number"], []string{"2 66.7%", "1 33.3%"})
	check.True(t, len(seen.Texts[".card .bad"]) == 1 && strings.HasPrefix(seen.Texts[".card .bad"][0], "jpg does not decode"), "faults: %q", seen.Texts[".card .bad"])
	check.Equal(t, seen.Pictures, [][2]int{{320, 240}, {20, 30}})
}

func TestViewCountsEveryClassAndAppliesSteps(t *testing.T) {
	var pairs []string
	for i := range 70 {
		class := []string{"0", "1\n", "1", "001", "cat", "-1", "1\r\n"}[i%7]
		pairs = append(pairs, fmt.Sprintf("%02d.cls", i), class, fmt.Sprintf("%02d.jpg", i), string(pictures.JPEG(i, 40+i, 30)))
	}
	shards := fixture.Files{"a-0.tar": tarOfPairs(t, pairs[:100]...), "a-1.tar": tarOfPairs(t, pairs[100:]...)}.Write(t)
	view := func(seed string) (path, content string) {
		path = filepath.Join(t.TempDir(), "page.html")
		shardctl(t, "view", shards, "--out", path, "--samples", "5", "--seed", seed, "--image", "random-resized-crop=24,flip,normalize", "--view", "<i>*5=center-crop=9")
		data, err := os.ReadFile(path)
		check.NoError(t, err)
		return path, string(data)
	}
	for _, indexed := range []bool{false, true} {
		if indexed {
			shardctl(t, "index", shards)
		}
		page, first := view("0")
		seen := browser.Open(t, page, ".name", ".number", ".key", ".view-name")
		check.Equal(t, seen.Texts[".name"], []string{"class 1", "cat", "class -1", "class 0"})
		check.Equal(t, seen.Texts[".number"], []string{"40 57.1%", "10 14.3%", "10 14.3%", "10 14.3%"})
		check.Equal(t, len(slices.Compact(seen.Texts[".key"])), 5)
		check.Equal(t, seen.Texts[".view-name"], slices.Repeat([]string{"image", "<i>"}, 5))
		check.Equal(t, len(seen.Pictures), 5*10)
		for card := range slices.Chunk(seen.Pictures, 10) {
			check.Equal(t, card, slices.Concat([][2]int{{card[0][0], 30}}, slices.Repeat([][2]int{{24, 24}}, 4), slices.Repeat([][2]int{{9, 9}}, 5)))
		}
		_, again := view("0")
		_, other := view("1")
		check.True(t, again == first && other != first, "the page does not follow the seed")
	}
}

func TestViewShowsASubsetAndItsHistograms(t *testing.T) {
	files := fixture.Files{}
	for i := range 30 {
		files[fmt.Sprintf("%02d.cls", i)] = fmt.Append(nil, i%2)
		files[fmt.Sprintf("%02d.json", i)] = fmt.Appendf(nil, `{"<b>n":%d,"same":1}`, 10+i)
	}
	packed, _ := files.Pack(t, "", writer.Options{NoShuffle: true, ShardSamples: 7})
	page := filepath.Join(t.TempDir(), "page.html")
	const test = `json["<b>n"] in [11, 12, 13, 39]`
	shardctl(t, "view", packed, "--out", page, "--where", test)
	seen := browser.Open(t, page, ".key", ".number", ".where", ".figures dd", ".histogram b", ".histogram span")
	check.Equal(t, seen.Texts[".key"], []string{"01", "02", "03", "29"})
	check.Equal(t, seen.Texts[".number"], []string{"3 75.0%", "1 25.0%"})
	check.Equal(t, []string{seen.Texts[".where"][0], seen.Texts[".figures dd"][0]}, []string{test, "4"})
	check.Equal(t, seen.Texts[".histogram b"], []string{"json.<b>n"})
	check.Equal(t, seen.Texts[".histogram span"], []string{"4 samples", "11", "39"})
	html, err := os.ReadFile(page)
	check.NoError(t, err)
	check.True(t, strings.Contains(string(html), `d="M0 1V0.000h.9V1ZM1 1V0.000h.9V1ZM2 1V0.000h.9V1ZM39 1V0.000h.9V1Z"`), "the bars are not at 0, 1, 2 and 39")
}

func TestViewShowsConversationsPairsAndBoxes(t *testing.T) {
	packed, _ := fixture.Files{
		"a.10.jpg": pictures.JPEG(0, 60, 40), "a.9.jpg": pictures.JPEG(1, 30, 20),
		"a.json": []byte(`{"conversations": [{"from": "human", "value": "<image><b>Why?"}, {"from": "gpt", "value": "So."}], "annotations": [{"bbox": [5, 4, 10, 8]}]}`),
	}.Pack(t, "", writer.Options{Stem: writer.FirstDot})
	page := filepath.Join(t.TempDir(), "page.html")
	shardctl(t, "view", packed, "--out", page, "--image", "from=9.jpg+10.jpg,scale-jitter=24:scale=1,flip")
	seen := browser.Open(t, page, ".turn", ".bad")
	check.Equal(t, seen.Texts[".turn"], []string{"<image><b>Why?", "So."})
	check.Equal(t, seen.Pictures, [][2]int{{30, 20}, {24, 16}, {24, 16}, {24, 16}, {24, 16}, {60, 40}})

	html, err := os.ReadFile(page)
	check.NoError(t, err)
	_, first, _ := strings.Cut(strings.ReplaceAll(string(html), "&#43;", "+"), "data:image/png;base64,")
	shown, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(first[:strings.IndexByte(first, '"')])))
	check.NoError(t, err)
	isGreen := func(x, y int) bool { return color.RGBAModel.Convert(shown.At(x, y)) == color.RGBA{0, 255, 0, 255} }
	check.Equal(t, []bool{isGreen(5, 4), isGreen(15, 12), isGreen(10, 8), isGreen(16, 12)}, []bool{true, true, false, false})
}

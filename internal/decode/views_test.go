package decode

import (
	"bytes"
	"hash/crc32"
	"image"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

var (
	firstSteps = []string{"resize=5", "resize=20", "resize=33:filter=lanczos", "center-crop=11", "center-crop=40", "resize=16x12:filter=nearest", "equalize,pad=30:fill=ff0000"}
	someSteps  = append([]string{
		"flip", "flip:p=1", "vertical-flip", "random-resized-crop=25:filter=random", "random-resized-crop=4", "random-resized-crop=8:filter=nearest", "random-crop=9:pad=2:pad-if-needed=true",
		"grey", "ignore-exif", "background=102030", "rand-augment=m9-p1", "contrast=1.3", "blur=0.5..2:p=0.5", "rotate=10",
	}, firstSteps...)
)

// memoryCache is a Cache for one sample. What it has found is fenced, and must not be written.
type memoryCache struct {
	entries map[int][]byte
	memory  []fenced
	hits    int
}

func (c *memoryCache) Get(number int, _ File, _ Origin, size int) ([]byte, bool) {
	entry, isFound := c.entries[number]
	if !isFound {
		return make([]byte, size), false
	}
	c.hits++
	if number < len(c.memory) && size <= len(c.memory[number]) {
		entry = append(c.memory[number].last(size)[:0], entry...)
	}
	return entry, true
}

func (*memoryCache) Area(whole Whole, area image.Rectangle) (picture.Pixels, error) {
	return whole.Decode(area)
}

func (c *memoryCache) Put(number int, pixels []byte) { c.entries[number] = slices.Clone(pixels) }

func TestTheCacheChangesNoByte(t *testing.T) {
	t.Run("sizes", func(t *testing.T) {
		checkCaching(t, rapid.Custom(func(t *rapid.T) []byte {
			data := pictures.JPEG(0, rapid.IntRange(1, 200).Draw(t, "width"), rapid.IntRange(1, 200).Draw(t, "height"))
			return pictures.WithOrientation(data, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		}))
	})
	t.Run("kinds", func(t *testing.T) {
		files, memory := corpus.Read(t, allKinds(t)), []fenced{newFenced(t)}
		for n, data := range files {
			checkCache(t, memory, data, uint64(n), "resize=40,random-resized-crop=25,flip", "resize=12,random-resized-crop=9", "center-crop=50,flip,random-resized-crop=7,grey", "random-resized-crop=9")
		}
	})
	t.Run("photos", func(t *testing.T) { checkCaching(t, rapid.SampledFrom(corpus.Read(t, corpus.Photos(t)))) })
}

func checkCaching(t *testing.T, files *rapid.Generator[[]byte]) {
	memory := []fenced{newFenced(t), newFenced(t)}
	view := rapid.Custom(func(t *rapid.T) string {
		first := rapid.SampledFrom(append([]string{"random-resized-crop=12"}, firstSteps...)).Draw(t, "first")
		return strings.Join(append([]string{first}, rapid.SliceOfN(rapid.SampledFrom(someSteps), 0, 4).Draw(t, "steps")...), ",")
	})
	rapid.Check(t, func(t *rapid.T) {
		views := slices.Repeat(rapid.SliceOfN(view, 1, 3).Draw(t, "views"), rapid.IntRange(1, 2).Draw(t, "copies"))
		checkCache(t, memory, files.Draw(t, "file"), rapid.Uint64().Draw(t, "seed"), views...)
	})
}

// checkCache decodes with no cache, an empty one and a full one, from which it also takes a last flip upon itself.
func checkCache(t check.T, memory []fenced, data []byte, seed uint64, views ...string) {
	d, cache := decoder(t, views...), &memoryCache{entries: map[int][]byte{}, memory: memory}
	want, filling := d.mustDecode(t, data, nil, seed, nil), d.mustDecode(t, data, nil, seed, cache)
	for number, kept := range d.views.Kept() { // another reader, with other views, may share an entry
		check.True(t, bytes.Equal(cache.entries[number], decoder(t, kept.String()).mustRun(t, data, 0)), "the entry of %v depends on the other views", kept)
	}
	got, err := d.rowsFor(data, nil)
	check.NoError(t, err)
	for i := range got {
		got[i].LeavesFlip = true
	}
	_, err = d.DecodeViews(got, seed, cache)
	check.NoError(t, err)
	check.Equal(t, cache.hits, len(d.views.Kept()))
	for view, row := range got {
		for line := range slices.Chunk(row.Pixels, len(row.Pixels)/row.Shape.Height) {
			if row.OwesFlip {
				slices.Reverse(line)
				for pixel := range slices.Chunk(line, len(line)/row.Shape.Width) {
					slices.Reverse(pixel)
				}
			}
		}
		check.True(t, bytes.Equal(filling[view].Pixels, want[view].Pixels), "%s differs while the cache fills", views[view])
		check.True(t, bytes.Equal(row.Pixels, want[view].Pixels), "%s differs from the cache", views[view])
	}
}

func TestEachViewIsWhatItsStepsGiveAlone(t *testing.T) {
	views := []string{"random-resized-crop=60,flip", "random-resized-crop=60,flip", "grey,random-crop=31,trivial-augment", "resize=20,flip", "resize=20,random-crop=9"}
	data := pictures.WithOrientation(pictures.JPEG(1, 150, 110), 6) // too small to be reduced for the crops
	for seed := range uint64(20) {
		rows := decoder(t, views...).mustDecode(t, data, nil, seed, nil)
		for view, row := range rows {
			rng, alone := seeded.New(seed, uint64(view)), make([]byte, len(row.Pixels))
			if view == 0 {
				rng = seeded.New(seed)
			}
			check.NoError(t, decoder(t, views[view]).Decode(alone, row.Shape, data, rng))
			check.True(t, bytes.Equal(row.Pixels, alone), "view %d differs", view)
		}
		check.True(t, !bytes.Equal(rows[0].Pixels, rows[1].Pixels), "two views had the same draws")
	}
}

func TestViewsOfDifferentFields(t *testing.T) {
	d, left, right := decoder(t, "from=left.jpg,resize=8x8", "from=right.jpg,resize=8x8"), pictures.JPEG(1, 30, 20), pictures.JPEG(2, 20, 40)
	rows, err := d.rowsFor(left, nil)
	check.NoError(t, err)
	rows[1].Picture = File{Name: "right.jpg", Data: right}
	_, err = d.DecodeViews(rows, 0, nil)
	check.NoError(t, err)
	check.Equal(t, rows[0].Pixels, decoder(t, "resize=8x8").mustRun(t, left, 0))
	check.Equal(t, rows[1].Pixels, decoder(t, "resize=8x8").mustRun(t, right, 0))
	rows[1].Picture.Data = right[:50]
	field, err := d.DecodeViews(rows, 0, nil)
	check.ErrorContains(t, err, "truncated")
	check.Equal(t, field, "right.jpg")
}

func TestDamageBelowACropFailsNoSampleOnlyWithTheCache(t *testing.T) {
	needTurbo(t)
	good := pictures.JPEG(1, 100, 400)
	damaged, d, passed := slices.Concat(good[:len(good)*3/4], good[len(good)-2:]), decoder(t, "resize=80,random-crop=20"), 0
	for seed := range uint64(30) {
		want, _, wantErr := d.run(damaged, seed)
		rows, _ := d.rowsFor(damaged, nil)
		cache := &memoryCache{entries: map[int][]byte{}}
		_, err := d.DecodeViews(rows, seed, cache)
		check.True(t, (err == nil) == (wantErr == nil) && len(cache.entries) == 0, "%v with the cache, and %v without", err, wantErr)
		if err == nil {
			check.Equal(t, rows[0].Pixels, want)
			passed++
		}
	}
	check.True(t, passed > 0 && passed < 30, "%d of 30 crops missed the damage", passed)
}

// A picture whose red is x and whose green is y shows where each pixel of a result came from.
func TestTheMatrixLeadsToTheSamePixel(t *testing.T) {
	shape := Shape{Width: 120, Height: 90}
	var levels []byte
	for i := range shape.Width * shape.Height {
		levels = append(levels, byte(2*(i%shape.Width)), byte(2*(i/shape.Width)), 0)
	}
	data := asPNG(t, levels, shape)
	for _, list := range movingSteps {
		compared := 0
		for seed := range uint64(5) {
			row := decoder(t, list).mustDecode(t, data, nil, seed, nil)[0]
			m := row.Geometry().Matrix
			for i := 0; i < len(levels)/rgb; i += 7 {
				x, y := float32(i%shape.Width)+0.5, float32(i/shape.Width)+0.5
				u, v := int(m[0]*x+m[1]*y+m[2]), int(m[3]*x+m[4]*y+m[5])
				if u < 1 || v < 1 || u >= row.Shape.Width || v >= row.Shape.Height {
					continue
				}
				if got := row.Pixels[(v*row.Shape.Width+u)*rgb:][:rgb]; got[2] == 0 { // and not the fill
					check.True(t, meanDifference(got[:2], levels[i*rgb:]) <= 3, "%s takes %v, %v to a pixel of %v", list, x, y, got)
					compared++
				}
			}
		}
		check.True(t, compared > 200, "%s left only %d points", list, compared)
	}
}

func TestGeometryCountsInTheUprightPicture(t *testing.T) {
	data := pictures.WithOrientation(pictures.JPEG(1, 200, 100), 6)
	for list, want := range map[string][7]int32{
		"decode":                                      {100, 200, 0, 0, 100, 200, 0},
		"ignore-exif,flip:p=1":                        {200, 100, 0, 0, 200, 100, 1},
		"resize=50,center-crop=40x20,rotate=30":       {100, 200, 10, 80, 80, 40, 0},
		"flip:p=1,pad=110,vertical-flip:p=1,flip:p=1": {100, 200, -5, 45, 110, 110, 0},
	} {
		check.Equal(t, decoder(t, list).mustDecode(t, data, nil, 0, nil)[0].Geometry().Crop, want)
	}
	row := decoder(t, "random-resized-crop=33,flip:p=1").mustDecode(t, data, nil, 4, nil)[0]
	box := row.ops[0].Box
	check.Equal(t, row.Geometry().Crop, [7]int32{100, 200, int32(box.X), int32(box.Y), int32(box.Width), int32(box.Height), 1})
}

func TestSplit(t *testing.T) {
	for text, want := range map[string]string{
		"resize=256,random-resized-crop=224,flip,normalize":                 "decode,resize=256",
		"resize=0256, decode,flip,center-crop=9,background=FFFFFF":          "decode,resize=256",
		"resize=8,center-crop=7,flip,background=#0A0b0c,gray":               "decode,grey,background=0a0b0c,resize=8,center-crop=7",
		"resize=9:filter=bicubic:round=down,hue=0.1,hue=0..0.1,mask-fill=1": "decode,resize=9:filter=bicubic,hue=0.1",
		"resize=9,random-apply=1:p=1,invert,random-apply=1:p=1,flip":        "decode,resize=9,random-apply=1:p=1,invert",
		"resize=9,blur=1,resize=8:filter=random,from=png":                   "decode,from=png,resize=9,blur=1",
		"center-crop=7,ignore-exif":                                         "decode,ignore-exif,center-crop=7",
	} {
		kept, err := decoder(t, text).first().Split()
		check.NoError(t, err)
		check.Equal(t, kept.String(), want)
		check.Equal(t, decoder(t, want).first().String(), want)
	}
	for _, text := range []string{"decode", "grey", "random-resized-crop=224,flip", "flip,resize=256", "equalize,random-crop=8"} {
		_, err := decoder(t, text).first().Split()
		check.ErrorContains(t, err, "put a resize first")
	}
	check.Equal(t, decoder(t, "resize=256").first().TypicalBytes(), 341*256*rgb)
}

// A cache would go on serving the old pixels. Where this fails, raise revision and add its line.
func TestPixelsChangeOnlyWithTheRevision(t *testing.T) {
	sum, data := crc32.NewIEEE(), encodePNG(t, pictures.Draw(1, 120, 90))
	for _, steps := range []string{"resize=256", "resize=70,center-crop=64", "grey,resize=9"} {
		sum.Write(decoder(t, steps).mustRun(t, data, 0))
	}
	check.Equal(t, sum.Sum32(), map[int]uint32{2: 924956355}[revision])
	check.Equal(t, strings.Contains(Identity(), "libjpeg-turbo"), picture.HasTurbo())
}

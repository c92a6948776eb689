package picture

import (
	"bytes"
	"fmt"
	"image"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func checkRestartMarkers(t *testing.T, files []string) {
	needTurbo(t)
	for n, data := range corpus.Read(t, files) {
		name := strings.ToLower(filepath.Base(files[n]))
		marked, err := AddRestartMarkers(data)
		check.NoError(t, err)
		if !strings.Contains(name, ".jp") || strings.HasPrefix(name, "unfinished") {
			check.True(t, bytes.Equal(marked, data), "%s was changed", name)
			continue
		}
		before, _, _ := splitJPEG(data)
		after, tables, _ := splitJPEG(marked)
		check.Equal(t, after, before)
		check.True(t, bytes.Contains(tables, []byte{0xff, 0xdd, 0, 4, 0, restartInterval}), "%s has no markers", name)
		for _, reduction := range []int{1, 2, 8} {
			for _, corner := range []bool{false, true} {
				check.True(t, bytes.Equal(decodeRGB(t, Fastest, marked, reduction, corner), decodeRGB(t, Fastest, data, reduction, corner)), "%s differs at 1/%d", name, reduction)
			}
		}
		again, err := AddRestartMarkers(marked)
		check.True(t, err == nil && bytes.Equal(again, marked), "%s changes a second time: %v", name, err)
	}
}

func TestRestartMarkersChangeNoPixelAndNoMetadata(t *testing.T) {
	t.Run("kinds", func(t *testing.T) { checkRestartMarkers(t, corpus.Kinds(t)) })
	t.Run("images", func(t *testing.T) {
		checkRestartMarkers(t, corpus.Glob(t, check.SharedData(t, "images"), "pillow", "*.*"))
	})
	t.Run("photos", func(t *testing.T) { checkRestartMarkers(t, corpus.Photos(t)[:20]) })
}

// BenchmarkRestartMarkers weighs what markers gain on a crop against what they cost, by the units between two of them.
// The cases take turns picture by picture, so that a busy machine slows them alike.
func BenchmarkRestartMarkers(b *testing.B) {
	photos := corpus.Read(b, corpus.Photos(b))
	for _, interval := range []int{2, 3, 4, 8, 16} {
		b.Run(fmt.Sprint(interval), func(b *testing.B) {
			files := [2][][]byte{photos}
			for _, photo := range photos {
				marked, err := addRestarts(photo, interval)
				check.NoError(b, err)
				files[1] = append(files[1], marked)
			}
			var d Decoder
			var spent [2]time.Duration
			for i := 0; b.Loop(); i++ {
				for which := range files {
					n, start := (i+which*len(photos)/2)%len(photos), time.Now() // far apart, so that neither warms a cache for the other
					header, _ := ReadHeader(files[which][n])                    // addRestarts has read it
					w, h, rng := header.Width/3, header.Height/3, seeded.New(uint64(i/len(photos)), uint64(n))
					area := image.Rect(0, 0, 2*w, 2*h).Add(image.Pt(int(rng.Below(int64(w))), int(rng.Below(int64(h)))))
					_, err := d.Decode(files[which][n], header, area, 1, Colors{Channels: rgb})
					check.NoError(b, err)
					spent[which] += time.Since(start)
				}
			}
			b.ReportMetric(100*(float64(spent[0])/float64(spent[1])-1), "%-faster")
			b.ReportMetric(100*(float64(len(bytes.Join(files[1], nil)))/float64(len(bytes.Join(photos, nil)))-1), "%-larger")
		})
	}
}

func TestJPEGsThatWouldLoseSomethingGetNoMarkers(t *testing.T) {
	needTurbo(t)
	good := pictures.JPEG(1, 100, 100)
	body, end := good[:len(good)-2], []byte(jpegEnd)
	for _, data := range [][]byte{
		nil, body, slices.Concat(good[:1500], end), slices.Concat(good, []byte("a film")), slices.Concat(body, []byte("\xff\xfe\x00\x06note"), end),
	} {
		marked, err := AddRestartMarkers(data)
		check.NoError(t, err)
		check.Equal(t, marked, data)
	}
}

package picture

import (
	"fmt"
	"image"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/decoded"
)

// wholePictures keeps pictures as they are decoded, for views whose first step is random. Reading one back is not always
// faster than decoding it: a disk that many cores share may be the slower. So both ways are timed.
type wholePictures struct {
	*output.Results

	mu                sync.Mutex
	reading, decoding float64 // seconds a byte, of late
	turns             int
	fullUntil         int // the turn at which to look for room again
}

// probeTurns is how often the slower way is taken, to learn whether it still is.
const probeTurns = 64

// choose reports whether to look for a picture in the cache, and whether to keep one that is not there.
func (p *wholePictures) choose() (reads, keeps bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turns++
	isFaster := p.decoding == 0 || p.reading <= p.decoding
	return isFaster != (p.turns%probeTurns == 0 && p.reading > 0), isFaster && p.turns >= p.fullUntil
}

// noteTime takes one picture into a running mean, in which a stall of the process counts for little.
func (p *wholePictures) noteTime(mean *float64, began time.Time, bytes int) {
	const memory, mostTimesTheMean = 16, 4
	took := time.Since(began).Seconds() / float64(bytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if *mean == 0 {
		*mean = took
	}
	*mean += (min(took, mostTimesTheMean**mean) - *mean) / memory
}

// noteFull spares the next pictures a decode of more than their crops.
func (p *wholePictures) noteFull() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fullUntil = p.turns + probeTurns
}

// Area implements decode.Cache.
func (c *sampleCache) Area(whole decode.Whole, area image.Rectangle) (decode.Pixels, error) {
	size, channels := whole.Size(), whole.Colors.Channels
	if len(whole.Data) >= whole.Header.Width*whole.Header.Height*channels { // its file is as quick to read
		return whole.Decode(area)
	}
	rows := decoded.Rows{Count: size.Y, Bytes: size.X * channels}
	reads, keeps := c.whole.choose()
	if !reads {
		return c.whole.decodeTimed(whole, area, rows)
	}
	name := fmt.Sprint(whole.Name, whole.Colors, whole.Reduction)
	entry, isNamed := c.whole.PictureEntry(c.item, name)
	if !isNamed {
		entry = c.whole.Entry(c.item, 0, name, whole.Data, false)
	}
	began := time.Now()
	if data := entry.GetRows(c.worker, rows, area.Min.Y, area.Max.Y, &c.rows); data != nil {
		c.whole.noteTime(&c.whole.reading, began, len(data))
		return decode.Pixels{Data: data, Stride: rows.Stride(), Y: area.Min.Y}, nil
	}
	if keeps {
		if pixels, err := whole.Decode(image.Rectangle{Max: size}); err == nil { // or else the crop may yet miss the damage
			if !entry.PutRows(c.worker, rows, pixels.Data, pixels.Stride, &c.rows) {
				c.whole.noteFull()
			}
			return pixels, nil
		}
	}
	return c.whole.decodeTimed(whole, area, rows)
}

func (p *wholePictures) decodeTimed(whole decode.Whole, area image.Rectangle, rows decoded.Rows) (decode.Pixels, error) {
	began := time.Now()
	pixels, err := whole.Decode(area)
	if err == nil {
		p.noteTime(&p.decoding, began, area.Dy()*rows.Stride())
	}
	return pixels, err
}

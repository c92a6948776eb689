package picture

import (
	"encoding/binary"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// originBytes follow the pixels in a picture's entry: the file's width, height and orientation, which the random steps
// and the masks need.
const originBytes = 9

func appendOrigin(entry []byte, origin decode.Origin) []byte {
	le := binary.LittleEndian
	return append(le.AppendUint32(le.AppendUint32(entry, uint32(origin.Width)), uint32(origin.Height)), byte(origin.Orientation))
}

func originOf(entry []byte) (origin decode.Origin) {
	le, end := binary.LittleEndian, entry[len(entry)-originBytes:]
	origin.Width, origin.Height, origin.Orientation = int(le.Uint32(end)), int(le.Uint32(end[4:])), int(end[8])
	return origin
}

// CanCache implements output.Cacher.
func (o *Output) CanCache() (bool, error) {
	if len(o.views.Kept()) == 0 && o.decodesOnGPU() {
		return false, setting.Errorf("{decode-on gpu} decodes the files themselves, so only steps before the first random one are kept; put a resize first, as in resize=256,random-resized-crop=224,flip")
	}
	return true, nil
}

// UseCache implements output.Cacher.
func (o *Output) UseCache(cache *output.DecodedCache) {
	if o.views.KeepsWhole() {
		o.whole = &wholePictures{Results: cache.Open("whole pictures", decode.Identity())}
	}
	for _, kept := range o.views.Kept() {
		o.cache = append(o.cache, cache.Open(kept.String(), decode.Identity()))
	}
}

// Needs implements output.Needer. The cache's entries are all that the views need if they share one field, since the
// caller sees the bytes of any other.
func (o *Output) Needs() fetch.Needs {
	for _, steps := range o.steps {
		_, isFixed := steps.FixedShape()
		if _, err := steps.Split(); err != nil || !isFixed || steps.IsUneven() || steps.Field != o.steps[0].Field {
			return nil
		}
	}
	return o.withoutKept
}

func (o *Output) withoutKept(shard *dataset.Shard, chunk int, sample int32, fields []tarshard.Field) []tarshard.Field {
	name := o.steps[0].Field
	if best := o.namedLikePicture(fields); name == "" && best != nil {
		name = best.Name
	}
	lacksIt := func(results *output.Results) bool { return !results.HasPicture(shard, chunk, sample, name) }
	return slices.DeleteFunc(fields, func(field tarshard.Field) bool {
		return field.Name == name && name != o.Mask && !o.NeedsBytes(name) && !slices.ContainsFunc(o.cache, lacksIt)
	})
}

// sampleCache implements decode.Cache for the sample that a worker is at.
type sampleCache struct {
	worker *output.Worker
	item   supply.Item
	kept   []keptPicture // for each of Views.Kept
	whole  *wholePictures
	rows   []byte // of a whole picture
}

type keptPicture struct {
	results *output.Results
	entry   output.Entry
	origin  decode.Origin
	// hasOrigin is false for an entry that is named by a hash of the file's bytes.
	hasOrigin bool
	recalled  []byte // the entry, if it was read before the decoder asked for it
	scratch   []byte
}

func (o *Output) newSampleCache(w *output.Worker) sampleCache {
	c := sampleCache{worker: w, whole: o.whole}
	for _, each := range o.cache {
		c.kept = append(c.kept, keptPicture{results: each})
	}
	return c
}

// begin returns the cache for a row, or nil if there is none.
func (c *sampleCache) begin(b *output.Batch, row int) decode.Cache {
	if (c.kept == nil && c.whole == nil) || b.IsStandIn() {
		return nil
	}
	c.item = b.Items[row]
	for i := range c.kept {
		c.kept[i].recalled = nil
	}
	return c
}

// recall reads the entries of a picture whose bytes were not fetched, and reports whether they were all still sound.
func (c *sampleCache) recall(field string) bool {
	for i := range c.kept {
		k := &c.kept[i]
		entry, _ := k.results.PictureEntry(c.item, field)
		k.recalled = entry.Peek(c.worker, &k.scratch)
		if len(k.recalled) < originBytes {
			return false
		}
		k.origin = originOf(k.recalled)
	}
	return true
}

func (c *sampleCache) Get(number int, file decode.File, origin decode.Origin, size int) (pixels []byte, isFound bool) {
	k := &c.kept[number]
	k.origin, k.scratch = origin, slices.Grow(k.scratch, max(0, size+originBytes+decoded.TrailerBytes-len(k.scratch)))
	k.entry, k.hasOrigin = k.results.PictureEntry(c.item, file.Name)
	if k.hasOrigin {
		entry := k.recalled
		if entry == nil {
			entry = k.entry.Peek(c.worker, &k.scratch)
		}
		if len(entry) == size+originBytes {
			c.worker.Tally.Count(entry[:size])
			return entry[:size], true
		}
	}
	hashed := k.results.Entry(c.item, 0, "", file.Data, false)
	pixels = hashed.Get(c.worker, &k.scratch)
	isFound = len(pixels) == size
	switch {
	case !k.hasOrigin:
		k.entry = hashed
	case isFound: // an older cache names every entry so, and is migrated here
		pixels = append(k.scratch[:0], pixels...)
		if k.entry.Store(appendOrigin(pixels, origin)) {
			hashed.Remove()
		}
	}
	if !isFound {
		pixels = k.scratch[:size]
	}
	return pixels, isFound
}

func (c *sampleCache) Put(number int, pixels []byte) {
	k := &c.kept[number]
	if k.hasOrigin {
		pixels = appendOrigin(pixels, k.origin)
	}
	k.entry.Put(c.worker, pixels)
}

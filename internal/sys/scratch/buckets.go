package scratch

import "encoding/binary"

// blockBytes is how much a bucket gathers before that is written.
const blockBytes = 16 << 10

// Buckets sorts records, each a list of strings, into heaps that are then read one at a time.
type Buckets struct {
	File
	pending [][]byte
	blocks  [][][2]int64 // the offsets and sizes of each bucket's
}

// NewBuckets returns so many empty buckets, whose file will lie in dir.
func NewBuckets(dir string, count int) *Buckets {
	return &Buckets{File: File{Dir: dir}, pending: make([][]byte, count), blocks: make([][][2]int64, count)}
}

// Add appends a record to a bucket.
func (b *Buckets) Add(bucket int, record ...string) error {
	block := binary.AppendUvarint(b.pending[bucket], uint64(len(record)))
	for _, text := range record {
		block = append(binary.AppendUvarint(block, uint64(len(text))), text...)
	}
	b.pending[bucket] = block
	if len(block) < blockBytes {
		return nil
	}
	b.blocks[bucket], b.pending[bucket] = append(b.blocks[bucket], [2]int64{b.Size(), int64(len(block))}), nil
	_, err := b.Write(block)
	return err
}

// Each visits a bucket's records in the order in which they were added. The list is reused, and its strings are not.
func (b *Buckets) Each(bucket int, visit func(record []string) error) error {
	for _, place := range b.blocks[bucket] {
		block := make([]byte, place[1])
		if _, err := b.ReadAt(block, place[0]); err != nil {
			return err
		}
		if err := eachRecord(block, visit); err != nil {
			return err
		}
	}
	return eachRecord(b.pending[bucket], visit)
}

func eachRecord(block []byte, visit func([]string) error) (err error) {
	number := func() uint64 {
		n, width := binary.Uvarint(block)
		block = block[width:]
		return n
	}
	for record := []string{}; len(block) > 0 && err == nil; record = record[:0] {
		for range number() {
			size := number()
			record, block = append(record, string(block[:size])), block[size:]
		}
		err = visit(record)
	}
	return err
}

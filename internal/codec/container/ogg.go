package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"math/bits"
	"slices"
)

// The codecs of an Ogg stream, by what its first packet begins with.
const oggVorbis, oggOpus, oggFLAC = "\x01vorbis", "OpusHead", "\x7fFLAC"

// oggStream is the sound of an Ogg file, without any picture beside it.
type oggStream struct {
	codec string
	pages []oggPage
	file  []byte // from its first page on
	size  int    // of its pages
}

type oggPage []byte

const (
	oggFlagsAt, oggPositionAt, oggSerialAt, oggNumberAt, oggChecksumAt, oggHeaderBytes = 5, 6, 14, 18, 22, 27

	oggFirstPage, oggLastPage = 2, 4
	noPacketEnds              = -1 // in place of a page's position
)

// segments are the sizes of the page's pieces. One of less than 255 bytes ends a packet.
func (p oggPage) segments() []byte { return p[oggHeaderBytes:][:p[oggHeaderBytes-1]] }
func (p oggPage) body() []byte     { return p[oggHeaderBytes+len(p.segments()):] }
func (p oggPage) position() int64  { return int64(binary.LittleEndian.Uint64(p[oggPositionAt:])) }
func (p oggPage) word(at int) int  { return int(binary.LittleEndian.Uint32(p[at:])) }

// checksum is the usual CRC-32 with its bits the other way round, so mirrored bytes let the processor compute it.
func (p oggPage) checksum(scratch *[]byte) uint32 {
	mirrored := slices.Grow((*scratch)[:0], len(p))[:len(p)]
	for i, b := range p {
		mirrored[i] = bits.Reverse8(b)
	}
	clear(mirrored[oggChecksumAt:][:4])
	*scratch = mirrored
	return bits.Reverse32(^crc32.Update(^uint32(0), crc32.IEEETable, mirrored))
}

func nextOggPage(data []byte) (oggPage, error) {
	if len(data) < oggHeaderBytes || len(data) < oggHeaderBytes+int(data[oggHeaderBytes-1]) {
		return nil, ErrCutShort
	}
	size := oggHeaderBytes
	for _, length := range oggPage(data).segments() {
		size += 1 + int(length)
	}
	if size > len(data) {
		return nil, ErrCutShort
	}
	return data[:size], nil
}

// OggPart is one of the sounds that follow each other in an Ogg file. As a rule there is one.
type OggPart struct {
	// File is FLAC as a FLAC file, and Vorbis or Opus as an Ogg file of that stream alone.
	File     []byte
	IsVorbis bool
	// LastPage is the number of the last page's first sample.
	LastPage int64
}

// ReadOgg checks every page.
func ReadOgg(data []byte) ([]OggPart, error) {
	streams, err := readStreams(data)
	parts := make([]OggPart, len(streams))
	for i := 0; i < len(parts) && err == nil; i++ {
		parts[i], err = streams[i].part()
	}
	return parts, err
}

func (s *oggStream) part() (OggPart, error) {
	if s.codec == oggFLAC {
		return OggPart{File: s.asFLAC()}, nil
	}
	headers, codec := 3, "vorbis"
	if s.codec == oggOpus {
		headers, codec = 2, "opus"
	}
	var header []byte
	var samplesIn func([]byte) int
	samples := slices.Repeat([]int64{noPacketEnds}, len(s.pages))
	for page, packet := range s.packets() {
		samples[page] = max(0, samples[page])
		if headers > 0 {
			header, headers = append(header, packet...), headers-1
			continue
		}
		if samplesIn == nil {
			samplesIn = SampleCounter(codec, header)
			if samplesIn == nil {
				return OggPart{}, damaged("its Vorbis header cannot be read")
			}
		}
		samples[page] += int64(samplesIn(packet))
	}
	file, lastPage := s.recounted(samples)
	return OggPart{file, s.codec == oggVorbis, lastPage}, nil
}

func (s *oggStream) last() oggPage  { return s.pages[len(s.pages)-1] }
func (s *oggStream) hasEnded() bool { return s.last()[oggFlagsAt]&oggLastPage != 0 }

// readStreams leaves out pictures, and any sound that begins beside another.
func readStreams(data []byte) (streams []*oggStream, err error) {
	var s *oggStream
	var page oggPage
	var scratch []byte
	isOpening := false // the streams' first pages, which stand together
	for rest := data; has(rest, 0, "OggS"); rest = rest[len(page):] {
		if page, err = nextOggPage(rest); err != nil {
			return nil, err
		}
		if int(page.checksum(&scratch)) != page.word(oggChecksumAt) {
			return nil, damaged("its page at byte %d fails its checksum", len(data)-len(rest))
		}
		codecs := []string{oggVorbis, oggOpus, oggFLAC}
		codec := slices.IndexFunc(codecs, func(codec string) bool { return has(page.body(), 0, codec) })
		isFirst := page[oggFlagsAt]&oggFirstPage != 0
		isOpening = isOpening && isFirst
		switch {
		case isFirst && codec >= 0 && !isOpening:
			s, isOpening = &oggStream{codec: codecs[codec], file: rest}, true
			streams = append(streams, s)
		case s == nil || page.word(oggSerialAt) != s.last().word(oggSerialAt):
			continue
		// A recording of a radio stream has the headers, and then goes on wherever it joined.
		case s.last().position() != 0 && page.word(oggNumberAt) != s.last().word(oggNumberAt)+1:
			return nil, damaged("it lacks its page %d", s.last().word(oggNumberAt)+1)
		}
		s.pages, s.size = append(s.pages, page), s.size+len(page)
	}
	if len(streams) == 0 {
		return nil, errors.New("the Ogg file holds no Vorbis, Opus or FLAC")
	}
	if slices.ContainsFunc(streams, func(s *oggStream) bool { return !s.hasEnded() }) {
		return nil, damaged("its last page was not found")
	}
	return streams, nil
}

// packets yields each packet with the number of the page on which it ends. It lasts until the next one.
func (s *oggStream) packets() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		var packet []byte
		for number, page := range s.pages {
			body := page.body()
			for _, length := range page.segments() {
				packet, body = append(packet, body[:length]...), body[length:]
				if length == 255 {
					continue
				}
				if !yield(number, packet) {
					return
				}
				packet = packet[:0]
			}
		}
	}
}

func (s *oggStream) asFLAC() []byte {
	file := make([]byte, 0, s.size)
	for _, page := range s.pages {
		file = append(file, page.body()...)
	}
	return file[max(0, bytes.Index(file, []byte("fLaC"))):]
}

// recounted is the stream as a file in which each page's position counts the samples up to it, given those of each page.
// libsndfile takes lengths and seeks from the positions, but a cut leaves them negative, and a trip through Matroska
// rounds them to milliseconds.
func (s *oggStream) recounted(samples []int64) (file []byte, lastPage int64) {
	positions, last := slices.Clone(samples), len(s.pages)-1
	var count, countBefore, statedBefore int64 // the last two are those before the last page
	for page := range s.pages {
		if samples[page] == noPacketEnds {
			continue
		}
		count += samples[page]
		positions[page] = count
		if page < last {
			countBefore, statedBefore = count, s.pages[page].position()
		}
	}
	// The last page counts less than it holds to take off the encoder's padding.
	if kept := s.pages[last].position() - statedBefore; positions[last] != noPacketEnds && kept > 0 {
		positions[last] = min(count, countBefore+kept)
	}
	at, isRight := 0, true
	for number, page := range s.pages {
		isRight = isRight && &page[0] == &s.file[at] && page.position() == positions[number] && page.word(oggNumberAt) == number
		at += len(page)
	}
	if isRight {
		return s.file[:s.size], countBefore
	}
	file = make([]byte, 0, s.size)
	var scratch []byte
	for number, old := range s.pages {
		file = append(file, old...)
		page := oggPage(file[len(file)-len(old):])
		binary.LittleEndian.PutUint64(page[oggPositionAt:], uint64(positions[number]))
		binary.LittleEndian.PutUint32(page[oggNumberAt:], uint32(number))
		binary.LittleEndian.PutUint32(page[oggChecksumAt:], page.checksum(&scratch))
	}
	return file, countBefore
}

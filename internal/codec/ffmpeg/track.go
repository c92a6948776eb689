//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/container"
)

// track is one stream of a file, with its decoder.
type track struct {
	data      []byte
	kind      int
	container container.Format
	pinned    runtime.Pinner

	file               *C.shardctl_ffmpeg_file
	reader             unsafe.Pointer
	stream, parameters unsafe.Pointer
	index              int
	codec              string
	// A tick of the stream's clock lasts timeBase[0]/timeBase[1] seconds.
	timeBase [2]int32
	// next is the number of the packet that is read next.
	next int

	decoder, packet, frame unsafe.Pointer
}

// whereabouts lead back to a packet.
type whereabouts struct{ time, position int64 }

// openTrack reads the header only. FFmpeg's usual look at the streams would decode the first frames of them all.
func openTrack(data []byte, kind int) (_ *track, err error) {
	if _, err := load(); err != nil {
		return nil, err
	}
	t := &track{kind: kind}
	t.container, t.data = container.Identify(data)
	switch {
	case len(data) == 0:
		return nil, errors.New("the file is empty")
	case t.container == container.Unknown:
		return nil, errors.New("the file is not MP4, MOV, MKV, WebM, AVI, MPEG-TS or GIF")
	case kind == videoTrack && !t.container.HoldsVideo():
		return nil, ErrNoVideo
	}
	if t.data, err = container.Check(t.container, t.data); err != nil {
		return nil, err
	}
	t.pinned.Pin(&t.data[0])
	t.file = (*C.shardctl_ffmpeg_file)(C.calloc(1, C.sizeof_shardctl_ffmpeg_file))
	t.packet, t.frame = C.ff_av_packet_alloc(), C.ff_av_frame_alloc()
	if err := t.rewind(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// rewind opens the file anew, which unlike a seek always leads to its first packet.
func (t *track) rewind() error {
	t.closeFile()
	*t.file = C.shardctl_ffmpeg_file{data: (*C.uint8_t)(&t.data[0]), size: C.int64_t(len(t.data)), format: C.ff_avformat_alloc_context()}
	t.reader, t.next = C.shardctl_ffmpeg_reader(t.file), 0
	*member[unsafe.Pointer](t.file.format, formatIO) = t.reader
	C.ff_av_opt_set(t.file.format, text("protocol_whitelist"), text("none"), 0)
	if code := C.shardctl_ffmpeg_open(t.file, C.ff_av_find_input_format(text(string(t.container)))); code < 0 {
		return failure("the file's header is damaged or missing", code)
	}
	if t.container == container.MP4 { // it finds fault with chapters and tags, and its tables have been checked
		t.takeComplaint()
	}
	if t.container == container.MPEGTS {
		t.findStream()
	}
	return t.chooseStream()
}

func (t *track) streams() []unsafe.Pointer {
	return unsafe.Slice(*member[*unsafe.Pointer](t.file.format, formatStreams), intAt(t.file.format, formatStreamCount))
}

// findStream reads on until FFmpeg knows a stream of the track's kind, since the header of MPEG-TS need not name them all.
func (t *track) findStream() {
	isOfKind := func(stream unsafe.Pointer) bool {
		return intAt(pointerAt(stream, at.streamParameters), parametersType) == t.kind
	}
	hasRead := false
	for !slices.ContainsFunc(t.streams(), isOfKind) && C.shardctl_ffmpeg_read(t.file, t.packet) >= 0 {
		hasRead = true
	}
	if hasRead {
		C.ff_av_seek_frame(t.file.format, -1, 0, seekByte)
	}
}

// chooseStream takes the first of its kind that is marked as the default, or else the first.
func (t *track) chooseStream() error {
	t.stream = nil
	for index, stream := range t.streams() {
		*member[int32](stream, at.streamDiscard) = discardAll
		parameters, disposition := pointerAt(stream, at.streamParameters), intAt(stream, at.streamDisposition)
		isBetter := t.stream == nil || disposition&defaultTrack > intAt(t.stream, at.streamDisposition)&defaultTrack
		if intAt(parameters, parametersType) == t.kind && disposition&coverPicture == 0 && isBetter {
			t.stream, t.parameters, t.index = stream, parameters, index
		}
	}
	if t.stream == nil {
		return [...]error{videoTrack: ErrNoVideo, soundTrack: ErrNoSound}[t.kind]
	}
	*member[int32](t.stream, at.streamDiscard) = 0
	t.codec = C.GoString(C.ff_avcodec_get_name(C.int(intAt(t.parameters, parametersCodec))))
	t.timeBase = *member[[2]int32](t.stream, at.streamTimeBase)
	if min(t.timeBase[0], t.timeBase[1]) < 1 {
		return errors.New("the file's header is damaged: the track has no clock")
	}
	return nil
}

func (t *track) seconds(ticks int64) float64 {
	return float64(ticks) * float64(t.timeBase[0]) / float64(t.timeBase[1])
}

// setup is the codec's header, which lasts until the next rewind.
func (t *track) setup() []byte {
	return unsafe.Slice(*member[*byte](t.parameters, parametersExtra), intAt(t.parameters, parametersExtraSize))
}

// openDecoder replaces any earlier one. It runs on one thread, since samples are decoded side by side.
func (t *track) openDecoder(options map[string]string) error {
	t.closeDecoder()
	codec := C.ff_avcodec_find_decoder(C.int(intAt(t.parameters, parametersCodec)))
	if codec == nil {
		return fmt.Errorf("the installed FFmpeg has no decoder for the codec %q", t.codec)
	}
	t.decoder = C.ff_avcodec_alloc_context3(codec)
	code := C.ff_avcodec_parameters_to_context(t.decoder, t.parameters)
	options["threads"] = "1"
	for name, value := range options {
		code = min(code, C.ff_av_opt_set(t.decoder, text(name), text(value), 0))
	}
	if code >= 0 {
		code = C.ff_avcodec_open2(t.decoder, codec, nil)
	}
	return failure("the decoder refuses the track", code)
}

// readPacket puts the track's next packet in t.packet, or returns io.EOF.
func (t *track) readPacket() error {
	for {
		switch code := C.shardctl_ffmpeg_read(t.file, t.packet); {
		case code == endOfFile:
			return io.EOF
		case code < 0:
			return failure("the file is damaged", code)
		case intAt(t.packet, packetStream) != t.index || intAt(t.packet, packetSize) == 0:
		case intAt(t.packet, packetFlags)&corruptFlag != 0:
			return errors.New("the file is cut short or damaged: a packet is not whole")
		default:
			t.next++
			return nil
		}
	}
}

// eachPacket reads the whole track of a file that has just been opened. So damage to the framing is found wherever it
// lies, whichever part is decoded later.
func (t *track) eachPacket(visit func() error) error {
	for {
		err := t.readPacket()
		switch complaint := t.takeComplaint(); {
		case complaint != "":
			return errors.New("the file is cut short or damaged: " + complaint)
		case errors.Is(err, io.EOF):
			return nil
		case err == nil:
			err = visit()
		}
		if err != nil {
			return err
		}
	}
}

// content is that of t.packet.
func (t *track) content() []byte {
	return unsafe.Slice(*member[*byte](t.packet, packetData), intAt(t.packet, packetSize))
}

// whereabouts are those of t.packet. AVI knows only when a packet is decoded, and FFmpeg guesses the rest.
func (t *track) whereabouts() whereabouts {
	time := int64At(t.packet, packetPTS)
	if time == noTime || t.container == container.AVI {
		time = int64At(t.packet, packetDTS)
	}
	return whereabouts{time, int64At(t.packet, packetPosition)}
}

// readPacketAt knows a packet by its whereabouts, since a seek may end before or after it.
func (t *track) readPacketAt(number int, want whereabouts) (err error) {
	const near = 32 // so many packets are read faster than a seek is made
	if (number < t.next || number > t.next+near) && number > 0 && want.position >= 0 && t.seek(want) {
		for t.readPacket() == nil && t.whereabouts().position <= want.position {
			if t.whereabouts() == want {
				t.next = number + 1
				return nil
			}
		}
	}
	if number < t.next {
		err = t.rewind()
	}
	for t.next <= number && err == nil {
		err = t.readPacket()
	}
	return err
}

// seek goes to a key frame near a packet, and as a rule not after it. It leaves t.next unknown.
func (t *track) seek(to whereabouts) bool {
	t.next = math.MaxInt32
	if t.container == container.MPEGTS { // which has no index
		return C.ff_av_seek_frame(t.file.format, -1, C.int64_t(to.position), seekByte) >= 0
	}
	return to.time != noTime && C.ff_av_seek_frame(t.file.format, C.int(t.index), C.int64_t(to.time), seekBackward) >= 0
}

const damagedData = "the coded data is damaged"

// send gives the decoder a packet. With nil it asks for the frames that the decoder has held back.
func (t *track) send(packet unsafe.Pointer) error {
	t.takeComplaint()
	return t.decodingFailure(C.shardctl_ffmpeg_send(t.file, t.decoder, packet))
}

// decodingFailure also heeds the log of decoders that hide damage. Those of video mark their frames instead, and complain
// of harmless things after a cut.
func (t *track) decodingFailure(code C.int) error {
	if complaint := t.takeComplaint(); complaint != "" && (t.kind == soundTrack || t.codec == "gif") {
		return errors.New(damagedData + ": " + complaint)
	}
	return failure(damagedData, code)
}

// takeComplaint returns the first error that FFmpeg has logged since the last call.
func (t *track) takeComplaint() string {
	complaint := strings.TrimSpace(C.GoString(&t.file.complaint[0]))
	t.file.complaint[0] = 0
	return complaint
}

// receive puts the decoder's next frame in t.frame, if it has one.
func (t *track) receive() (hasFrame bool, err error) {
	code := C.shardctl_ffmpeg_receive(t.file, t.decoder, t.frame)
	if code == endOfFile || code == -C.int(syscall.EAGAIN) {
		return false, t.decodingFailure(0)
	}
	return code >= 0, t.decodingFailure(code)
}

// decode sends a packet, and calls use for each frame that then comes out.
func (t *track) decode(packet unsafe.Pointer, use func() error) error {
	err := t.send(packet)
	for hasFrame := true; hasFrame && err == nil; {
		if hasFrame, err = t.receive(); hasFrame && err == nil {
			err = use()
		}
	}
	return err
}

// option reads one of the decoder's numbers.
func (t *track) option(name string) int {
	var value C.int64_t
	C.ff_av_opt_get_int(t.decoder, text(name), 0, &value)
	return int(value)
}

func (t *track) flush() { C.ff_avcodec_flush_buffers(t.decoder) }

// Go lets C see no pointer into a struct that holds pointers of Go's, so these free copies of the members.

func (t *track) closeDecoder() {
	C.ff_avcodec_free_context(new(t.decoder))
	t.decoder = nil
}

func (t *track) closeFile() {
	C.ff_avformat_close_input(new(t.file.format))
	if t.reader != nil {
		C.ff_av_free(pointerAt(t.reader, ioBuffer))
		C.ff_avio_context_free(new(t.reader))
	}
	t.file.format, t.reader = nil, nil
}

// Close frees all that FFmpeg holds.
func (t *track) Close() {
	t.closeDecoder()
	t.closeFile()
	C.ff_av_packet_free(new(t.packet))
	C.ff_av_frame_free(new(t.frame))
	C.free(unsafe.Pointer(t.file))
	t.packet, t.frame, t.file = nil, nil, nil
	t.pinned.Unpin()
}

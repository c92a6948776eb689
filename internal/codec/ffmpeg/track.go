//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
	"unsafe"
)

// track is one stream of a file, with its decoder.
type track struct {
	data    []byte
	kind    int
	demuxer string
	pinned  runtime.Pinner

	file               *C.shardctl_ffmpeg_file
	reader, format     unsafe.Pointer
	stream, parameters unsafe.Pointer
	index              int
	// A tick of the stream's clock lasts timeBase[0]/timeBase[1] seconds.
	timeBase [2]int32

	decoder, packet, frame unsafe.Pointer
}

// openTrack reads the header only. FFmpeg's usual look at the streams would decode their first frames.
func openTrack(data []byte, kind int) (*track, error) {
	if _, err := load(); err != nil {
		return nil, err
	}
	t := &track{data: data, kind: kind, demuxer: demuxerFor(data)}
	switch {
	case len(data) == 0:
		return nil, errors.New("the file is empty")
	case t.demuxer == "":
		return nil, errors.New("the file is not MP4, MOV, MKV or WebM")
	case isCutShort(t.demuxer, data):
		return nil, errCutShort
	}
	t.pinned.Pin(&data[0])
	t.file = (*C.shardctl_ffmpeg_file)(C.malloc(C.sizeof_shardctl_ffmpeg_file))
	t.packet, t.frame = C.ff_av_packet_alloc(), C.ff_av_frame_alloc()
	if err := t.rewind(); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// rewind opens the file anew, which unlike a seek always leads to its first packet.
func (t *track) rewind() error {
	t.closeFile()
	*t.file = C.shardctl_ffmpeg_file{data: (*C.uint8_t)(&t.data[0]), size: C.int64_t(len(t.data))}
	t.reader = C.shardctl_ffmpeg_reader(t.file)
	format := C.ff_avformat_alloc_context()
	*member[unsafe.Pointer](format, formatIO) = t.reader
	C.ff_av_opt_set(format, text("protocol_whitelist"), text("none"), 0)
	code := C.ff_avformat_open_input(&format, text(""), C.ff_av_find_input_format(text(t.demuxer)), nil) //nolint:gocritic // it flags the code that cgo writes
	if t.format = format; code < 0 {
		return failure("the file's header is damaged or missing", code)
	}
	return t.chooseStream()
}

// chooseStream takes the first of its kind that is marked as the default, or else the first.
func (t *track) chooseStream() error {
	t.stream = nil
	for index, stream := range unsafe.Slice(*member[*unsafe.Pointer](t.format, formatStreams), intAt(t.format, formatStreamCount)) {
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
	if t.timeBase = *member[[2]int32](t.stream, at.streamTimeBase); min(t.timeBase[0], t.timeBase[1]) < 1 {
		return errors.New("the file's header is damaged: the track has no clock")
	}
	return nil
}

func (t *track) seconds(ticks int64) float64 {
	return float64(ticks) * float64(t.timeBase[0]) / float64(t.timeBase[1])
}

func (t *track) codec() string {
	return C.GoString(C.ff_avcodec_get_name(C.int(intAt(t.parameters, parametersCodec))))
}

// openDecoder replaces any earlier one. It runs on one thread, since samples are decoded side by side.
func (t *track) openDecoder(options map[string]string) error {
	t.closeDecoder()
	codec := C.ff_avcodec_find_decoder(C.int(intAt(t.parameters, parametersCodec)))
	if codec == nil {
		return fmt.Errorf("the installed FFmpeg has no decoder for the codec %q", t.codec())
	}
	t.decoder = C.ff_avcodec_alloc_context3(codec)
	code := C.ff_avcodec_parameters_to_context(t.decoder, t.parameters)
	options["threads"], options["pkt_timebase"] = "1", fmt.Sprint(t.timeBase[0], "/", t.timeBase[1])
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
		C.ff_av_packet_unref(t.packet)
		switch code := C.ff_av_read_frame(t.format, t.packet); {
		case code == endOfFile:
			return io.EOF
		case code < 0:
			return failure("the file is damaged", code)
		case intAt(t.packet, packetStream) != t.index || intAt(t.packet, packetSize) == 0:
		case intAt(t.packet, packetFlags)&corruptFlag != 0:
			return errCutShort
		default:
			return nil
		}
	}
}

// seek goes to a key frame near that time, and as a rule not after it.
func (t *track) seek(ticks int64) bool {
	return C.ff_av_seek_frame(t.format, C.int(t.index), C.int64_t(ticks), seekBackward) >= 0
}

const damagedData = "the coded data is damaged"

// send gives the decoder a packet. With nil it asks for the frames that the decoder has held back.
func (t *track) send(packet unsafe.Pointer) error {
	return failure(damagedData, C.ff_avcodec_send_packet(t.decoder, packet))
}

// receive puts the decoder's next frame in t.frame, if it has one.
func (t *track) receive() (hasFrame bool, err error) {
	code := C.ff_avcodec_receive_frame(t.decoder, t.frame)
	if code == endOfFile || code == -C.int(syscall.EAGAIN) {
		return false, nil
	}
	return code >= 0, failure(damagedData, code)
}

// nextFrame decodes the packets in their order until there is a frame, or returns io.EOF.
func (t *track) nextFrame() error {
	for hasEnded := false; ; {
		if hasFrame, err := t.receive(); hasFrame || err != nil {
			return err
		} else if hasEnded {
			return io.EOF
		}
		err := t.readPacket()
		if hasEnded = errors.Is(err, io.EOF); hasEnded {
			_ = t.send(nil) // it fails if it was sent before
			continue
		}
		if err == nil {
			err = t.send(t.packet)
		}
		if err != nil {
			return err
		}
	}
}

func (t *track) flush() { C.ff_avcodec_flush_buffers(t.decoder) }

// Go lets C see no pointer into a struct that holds pointers of Go's, so these free copies of the members.

func (t *track) closeDecoder() {
	C.ff_avcodec_free_context(new(t.decoder))
	t.decoder = nil
}

func (t *track) closeFile() {
	C.ff_avformat_close_input(new(t.format))
	if t.reader != nil {
		C.ff_av_free(pointerAt(t.reader, ioBuffer))
		C.ff_avio_context_free(new(t.reader))
	}
	t.format, t.reader = nil, nil
}

func (t *track) close() {
	t.closeDecoder()
	t.closeFile()
	C.ff_av_packet_free(new(t.packet))
	C.ff_av_frame_free(new(t.frame))
	C.free(unsafe.Pointer(t.file))
	t.packet, t.frame, t.file = nil, nil, nil
	t.pinned.Unpin()
}

//go:build cgo

package ffmpeg

import "unsafe"

// layout has the offsets of the struct members that move from one major version of FFmpeg to the next. They hold on
// 64-bit machines. testdata/layout.c prints a row from a version's headers.
type layout struct {
	avformat, swscale int // the libraries' major versions

	streamParameters, streamTimeBase, streamDuration, streamFrames, streamDisposition, streamDiscard int
	// Before 6.1, side data is the stream's, and the last two are 0.
	parametersWidth, parametersHeight, parametersSideData, parametersSideDataCount int

	framePTS, frameFlags, frameErrors, frameRange, frameColorSpace, frameRate, frameChannels int
}

// releases are the versions whose headers have been checked, newest first. Within a major version members are only added.
var releases = []struct {
	oldestMinor int // of libavformat
	layout
}{
	{0, layout{63, 10, 16, 32, 48, 56, 64, 68, 72, 76, 32, 40, 136, 276, 320, 280, 292, 180, 388}},   // 9
	{0, layout{62, 9, 16, 32, 48, 56, 64, 68, 72, 76, 32, 40, 136, 276, 320, 280, 292, 180, 388}},    // 8
	{0, layout{61, 8, 16, 32, 48, 56, 64, 68, 72, 76, 32, 40, 136, 292, 344, 296, 308, 192, 412}},    // 7
	{16, layout{60, 7, 16, 32, 48, 56, 64, 68, 56, 60, 176, 184, 136, 316, 376, 320, 332, 208, 452}}, // 6.1
	{27, layout{59, 6, 208, 16, 32, 40, 48, 52, 56, 60, 0, 0, 136, 316, 376, 320, 332, 208, 452}},    // 5.1
	{76, layout{58, 5, 208, 24, 40, 48, 56, 60, 56, 60, 0, 0, 136, 380, 440, 384, 396, 272, 444}},    // 4.4
}

// at is the layout of the version that was loaded.
var at layout

// These offsets and values are the same in all those versions, which testdata/layout.c asserts.
const (
	ioBuffer                                   = 8
	formatIO, formatStreamCount, formatStreams = 32, 44, 48

	parametersType, parametersCodec, parametersTag, parametersExtra, parametersExtraSize = 0, 4, 8, 16, 24

	packetPTS, packetDTS, packetData, packetSize, packetStream, packetFlags, packetDuration, packetPosition = 8, 16, 24, 32, 36, 40, 64, 72

	frameStrides, framePlanes, frameWidth, frameHeight, frameSamples, frameFormat = 64, 96, 104, 108, 112, 116

	transferAfterRange, frameSideDataContent = 8, 8

	videoTrack, soundTrack            = 0, 1
	defaultTrack, coverPicture        = 1, 0x400
	discardUnreferenced, discardAll   = 8, 48
	keyFlag, corruptFlag, hiddenFlag  = 1, 2, 4
	corruptFrame                      = 1
	displayMatrix, frameDisplayMatrix = 5, 6
	skipSamples, cropping             = 11, 36 // the latter since 7.1
	transferPQ, transferHLG           = 16, 18
	rgb24, fullRange, bilinear        = 2, 2, 2
	seekBackward, seekByte            = 1, 2
	endOfFile, noTime                 = -0x20464f45, -1 << 63
)

// member points into one of FFmpeg's structs.
func member[T any](object unsafe.Pointer, offset int) *T { return (*T)(unsafe.Add(object, offset)) }

func intAt(object unsafe.Pointer, offset int) int     { return int(*member[int32](object, offset)) }
func int64At(object unsafe.Pointer, offset int) int64 { return *member[int64](object, offset) }

func pointerAt(object unsafe.Pointer, offset int) unsafe.Pointer {
	return *member[unsafe.Pointer](object, offset)
}

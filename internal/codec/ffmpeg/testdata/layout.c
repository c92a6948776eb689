// Prints the row of the table in layout.go for the FFmpeg whose headers it is compiled with, and does not compile if a
// type or a constant is not what the package takes it for.

#include <errno.h>
#include <stddef.h>
#include <stdio.h>

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>

#define HOLDS(fact) _Static_assert(fact, #fact)
#define SIZE(type, member) sizeof(((type *)0)->member)
#define FIELD(name, type, member, size) \
	HOLDS(SIZE(type, member) == size); \
	printf(" " #name ":%zu", offsetof(type, member))
#define FIXED(type, member, offset, size) HOLDS(offsetof(type, member) == offset && SIZE(type, member) == size)

FIXED(AVIOContext, buffer, 8, 8);
FIXED(AVFormatContext, pb, 32, 8);
FIXED(AVFormatContext, nb_streams, 44, 4);
FIXED(AVFormatContext, streams, 48, 8);
FIXED(AVCodecParameters, codec_type, 0, 4);
FIXED(AVCodecParameters, codec_id, 4, 4);
FIXED(AVCodecParameters, codec_tag, 8, 4);
FIXED(AVCodecParameters, extradata, 16, 8);
FIXED(AVCodecParameters, extradata_size, 24, 4);
FIXED(AVPacket, pts, 8, 8);
FIXED(AVPacket, dts, 16, 8);
FIXED(AVPacket, data, 24, 8);
FIXED(AVPacket, size, 32, 4);
FIXED(AVPacket, stream_index, 36, 4);
FIXED(AVPacket, flags, 40, 4);
FIXED(AVPacket, duration, 64, 8);
FIXED(AVPacket, pos, 72, 8);
FIXED(AVFrame, data, 0, 64);
FIXED(AVFrame, linesize, 64, 32);
FIXED(AVFrame, extended_data, 96, 8);
FIXED(AVFrame, width, 104, 4);
FIXED(AVFrame, height, 108, 4);
FIXED(AVFrame, nb_samples, 112, 4);
FIXED(AVFrame, format, 116, 4);
FIXED(AVPacketSideData, data, 0, 8);
FIXED(AVFrameSideData, data, 8, 8);
FIXED(AVRational, den, 4, 4);
HOLDS(offsetof(AVFrame, color_trc) == offsetof(AVFrame, color_range) + 8);

HOLDS(AVMEDIA_TYPE_VIDEO == 0 && AVMEDIA_TYPE_AUDIO == 1 && AV_DISPOSITION_ATTACHED_PIC == 0x400 && AV_DISPOSITION_DEFAULT == 1);
HOLDS(AVDISCARD_DEFAULT == 0 && AVDISCARD_NONREF == 8 && AVDISCARD_ALL == 48);
HOLDS(AV_PKT_FLAG_KEY == 1 && AV_PKT_FLAG_CORRUPT == 2 && AV_PKT_FLAG_DISCARD == 4 && AV_FRAME_FLAG_CORRUPT == 1);
HOLDS(AV_PKT_DATA_DISPLAYMATRIX == 5 && AV_PIX_FMT_RGB24 == 2 && AVCOL_RANGE_JPEG == 2 && SWS_BILINEAR == 2);
HOLDS(AV_SAMPLE_FMT_U8 == 0 && AV_SAMPLE_FMT_S16 == 1 && AV_SAMPLE_FMT_S32 == 2 && AV_SAMPLE_FMT_FLT == 3 && AV_SAMPLE_FMT_DBL == 4);
HOLDS(AV_SAMPLE_FMT_U8P == 5 && AV_SAMPLE_FMT_S16P == 6 && AV_SAMPLE_FMT_S32P == 7 && AV_SAMPLE_FMT_FLTP == 8 && AV_SAMPLE_FMT_DBLP == 9);
HOLDS(AVSEEK_SIZE == 0x10000 && AVSEEK_FORCE == 0x20000 && AVSEEK_FLAG_BACKWARD == 1 && AVSEEK_FLAG_BYTE == 2 && AV_LOG_ERROR == 16);
HOLDS(AV_FRAME_DATA_DISPLAYMATRIX == 6 && AV_PKT_DATA_SKIP_SAMPLES == 11 && AVCOL_TRC_SMPTE2084 == 16 && AVCOL_TRC_ARIB_STD_B67 == 18);
#if LIBAVFORMAT_VERSION_MAJOR >= 61
HOLDS(AV_PKT_DATA_FRAME_CROPPING == 36);
#else
HOLDS(AV_PKT_DATA_NB <= 36);
#endif
HOLDS(AVERROR_EOF == -0x20464f45 && AVERROR(EAGAIN) == -EAGAIN && AV_NOPTS_VALUE == INT64_MIN);

int main(void) {
	printf("{avformat:%d swscale:%d", LIBAVFORMAT_VERSION_MAJOR, LIBSWSCALE_VERSION_MAJOR);
	FIELD(streamParameters, AVStream, codecpar, 8);
	FIELD(streamTimeBase, AVStream, time_base, 8);
	FIELD(streamDuration, AVStream, duration, 8);
	FIELD(streamFrames, AVStream, nb_frames, 8);
	FIELD(streamDisposition, AVStream, disposition, 4);
	FIELD(streamDiscard, AVStream, discard, 4);
	FIELD(parametersWidth, AVCodecParameters, width, 4);
	FIELD(parametersHeight, AVCodecParameters, height, 4);
#if LIBAVFORMAT_VERSION_MAJOR >= 60
	FIELD(parametersSideData, AVCodecParameters, coded_side_data, 8);
	FIELD(parametersSideDataCount, AVCodecParameters, nb_coded_side_data, 4);
#else
	printf(" parametersSideData:0 parametersSideDataCount:0");
#endif
	FIELD(framePTS, AVFrame, pts, 8);
	FIELD(frameFlags, AVFrame, flags, 4);
	FIELD(frameErrors, AVFrame, decode_error_flags, 4);
	FIELD(frameRange, AVFrame, color_range, 4);
	FIELD(frameColorSpace, AVFrame, colorspace, 4);
	FIELD(frameRate, AVFrame, sample_rate, 4);
#if LIBAVFORMAT_VERSION_MAJOR >= 59
	FIELD(frameChannels, AVFrame, ch_layout.nb_channels, 4);
#else
	FIELD(frameChannels, AVFrame, channels, 4);
#endif
	printf("}");
}

// FFmpeg's functions, declared without its headers. Each is called as ff_NAME once the libraries are loaded.

#include <stdint.h>
#include <stdlib.h>

typedef struct {
	int above, below;
} shardctl_ffmpeg_ratio;

#define FORMAT_FUNCTIONS(X) \
	X(unsigned, avformat_version, (void), ()) \
	X(const char *, av_version_info, (void), ()) \
	X(void, av_log_set_callback, (void *callback), (callback)) \
	X(int, av_strerror, (int code, char *text, size_t size), (code, text, size)) \
	X(void *, av_malloc, (size_t size), (size)) \
	X(void, av_free, (void *memory), (memory)) \
	X(int, av_opt_set, (void *object, const char *name, const char *value, int flags), (object, name, value, flags)) \
	X(int, av_opt_set_int, (void *object, const char *name, int64_t value, int flags), (object, name, value, flags)) \
	X(int, av_opt_get_int, (void *object, const char *name, int flags, int64_t *value), (object, name, flags, value)) \
	X(void *, av_frame_alloc, (void), ()) \
	X(void, av_frame_free, (void **frame), (frame)) \
	X(void *, av_frame_get_side_data, (void *frame, int type), (frame, type)) \
	X(int, av_image_get_buffer_size, (int format, int width, int height, int alignment), (format, width, height, alignment)) \
	X(void *, av_packet_get_side_data, (void *packet, int type, void *size), (packet, type, size)) \
	X(int, av_get_audio_frame_duration2, (void *parameters, int bytes), (parameters, bytes)) \
	X(shardctl_ffmpeg_ratio, av_guess_sample_aspect_ratio, (void *format, void *stream, void *frame), (format, stream, frame)) \
	X(void *, av_packet_alloc, (void), ()) \
	X(void, av_shrink_packet, (void *packet, int size), (packet, size)) \
	X(void, av_packet_unref, (void *packet), (packet)) \
	X(void, av_packet_free, (void **packet), (packet)) \
	X(void *, avio_alloc_context, (void *buffer, int size, int writes, void *file, void *read, void *write, void *seek), (buffer, size, writes, file, read, write, seek)) \
	X(void, avio_context_free, (void **io), (io)) \
	X(void *, av_find_input_format, (const char *name), (name)) \
	X(void *, avformat_alloc_context, (void), ()) \
	X(int, avformat_open_input, (void **format, const char *url, void *demuxer, void *options), (format, url, demuxer, options)) \
	X(void, avformat_close_input, (void **format), (format)) \
	X(int, av_read_frame, (void *format, void *packet), (format, packet)) \
	X(int, av_seek_frame, (void *format, int stream, int64_t time, int flags), (format, stream, time, flags)) \
	X(const char *, avcodec_get_name, (int id), (id)) \
	X(void *, avcodec_find_decoder, (int id), (id)) \
	X(void *, avcodec_alloc_context3, (void *codec), (codec)) \
	X(int, avcodec_parameters_to_context, (void *decoder, void *parameters), (decoder, parameters)) \
	X(int, avcodec_open2, (void *decoder, void *codec, void *options), (decoder, codec, options)) \
	X(int, avcodec_send_packet, (void *decoder, void *packet), (decoder, packet)) \
	X(int, avcodec_receive_frame, (void *decoder, void *frame), (decoder, frame)) \
	X(void, avcodec_flush_buffers, (void *decoder), (decoder)) \
	X(void, avcodec_free_context, (void **decoder), (decoder))

// Each version has at least one of these.
#define SIDE_DATA_FUNCTIONS(X) \
	X(void *, av_stream_get_side_data, (void *stream, int type, void *size), (stream, type, size)) \
	X(void *, av_packet_side_data_get, (void *list, int count, int type), (list, count, type))

#define SCALE_FUNCTIONS(X) \
	X(void *, sws_getContext, (int width, int height, int format, int to_width, int to_height, int to_format, int flags, void *a, void *b, void *c), (width, height, format, to_width, to_height, to_format, flags, a, b, c)) \
	X(void *, sws_getCoefficients, (int space), (space)) \
	X(int, sws_getColorspaceDetails, (void *scaler, void **from, int *is_full, void **to, int *to_full, int *brightness, int *contrast, int *saturation), (scaler, from, is_full, to, to_full, brightness, contrast, saturation)) \
	X(int, sws_setColorspaceDetails, (void *scaler, void *from, int is_full, void *to, int to_full, int brightness, int contrast, int saturation), (scaler, from, is_full, to, to_full, brightness, contrast, saturation)) \
	X(int, sws_scale, (void *scaler, void *planes, void *strides, int top, int height, void *to_planes, void *to_strides), (scaler, planes, strides, top, height, to_planes, to_strides)) \
	X(void, sws_freeContext, (void *scaler), (scaler))

#define ALL_FUNCTIONS(X) FORMAT_FUNCTIONS(X) SIDE_DATA_FUNCTIONS(X) SCALE_FUNCTIONS(X)

#define DECLARE(result, name, parameters, arguments) \
	extern result(*shardctl_##name) parameters; \
	static inline result ff_##name parameters { return shardctl_##name arguments; }
ALL_FUNCTIONS(DECLARE)

// The loaders return NULL, or else the system's reason for failing. libavformat brings libavcodec and libavutil with it.
const char *shardctl_ffmpeg_load_avformat(const char *file);
const char *shardctl_ffmpeg_load_swscale(const char *file);
// This is the path that libavformat was found at.
const char *shardctl_ffmpeg_path(void);

typedef struct {
	const uint8_t *data;
	int64_t size, place;
	// FFmpeg tells some things only in its log: that it has skipped damage, and the size of a frame past max_pixels.
	void *format;
	char complaint[160];
	int refused_width, refused_height;
} shardctl_ffmpeg_file;

// These are FFmpeg's calls, with the log going to the file. The second first frees what the packet held.
int shardctl_ffmpeg_open(shardctl_ffmpeg_file *file, void *demuxer);
int shardctl_ffmpeg_read(shardctl_ffmpeg_file *file, void *packet);
int shardctl_ffmpeg_send(shardctl_ffmpeg_file *file, void *decoder, void *packet);
int shardctl_ffmpeg_receive(shardctl_ffmpeg_file *file, void *decoder, void *frame);

// This hands the memory that a large decoder has freed back to the system.
void shardctl_ffmpeg_trim(void);

// This returns an AVIOContext that reads the file.
void *shardctl_ffmpeg_reader(shardctl_ffmpeg_file *file);

void shardctl_ffmpeg_set_colors(void *scaler, int space, int is_full);
int shardctl_ffmpeg_convert(void *scaler, void *planes, void *strides, int height, uint8_t *rgb, int stride);

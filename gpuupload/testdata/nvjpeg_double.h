// A double of libnvjpeg.so.12, built into the driver's and against NVIDIA's own header. libjpeg-turbo does the decoding. It
// refuses what nvJPEG's documentation forbids: a state that another thread made or that is still at work, a batch that
// was not declared or that follows a failure, pixels past their memory, and files that change before their stream is done. 
// As on the JPEG engine, one file that is damaged or not baseline fails its whole batch.
//
//   NVJPEG_DOUBLE_NO_HARDWARE  if 1, the GPU has no JPEG engine and the library is too old to smooth colour
//   NVJPEG_DOUBLE_BIAS         is added to every level
//   NVJPEG_DOUBLE_WIDEST       the widest picture that it takes (16384)

#define __CUDA_RUNTIME_API_H__ // of which nvjpeg.h needs one type
typedef CUstream cudaStream_t;
#include <nvjpeg.h>

#include "../../internal/codec/picture/turbo.h"
#include "../../internal/gpudecode/nvjpeg_library.h"

#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)
SAME(JPEG_BAD_PARAMETER, NVJPEG_STATUS_INVALID_PARAMETER);
SAME(JPEG_BAD_FILE, NVJPEG_STATUS_BAD_JPEG);
SAME(JPEG_NOT_SUPPORTED, NVJPEG_STATUS_JPEG_NOT_SUPPORTED);
SAME(JPEG_NO_MEMORY, NVJPEG_STATUS_ALLOCATOR_FAILURE);
SAME(JPEG_FAILED, NVJPEG_STATUS_EXECUTION_FAILED);
SAME(JPEG_INCOMPLETE, NVJPEG_STATUS_INCOMPLETE_BITSTREAM);
SAME(JPEG_ON_CORES, NVJPEG_BACKEND_GPU_HYBRID);
SAME(JPEG_ON_HARDWARE, NVJPEG_BACKEND_HARDWARE);
SAME(JPEG_STRICT, NVJPEG_FLAGS_BITSTREAM_STRICT);
SAME(JPEG_SMOOTHS_COLOR, NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION);
SAME(JPEG_AS_GREY, NVJPEG_OUTPUT_Y);
SAME(JPEG_AS_RGB, NVJPEG_OUTPUT_RGBI);
SAME(JPEG_FULL_COLOR, NVJPEG_CSS_444);
SAME(sizeof(jpeg_destination), sizeof(nvjpegImage_t));
SAME(offsetof(jpeg_destination, strides), offsetof(nvjpegImage_t, pitch));

struct nvjpegHandle {
	CUcontext context; // NULL once destroyed
	int states; // and headers
	bool is_hardware;
};

struct nvjpegJpegStream {
	nvjpegHandle_t handle; // NULL once destroyed
	bool is_parsed, is_supported;
};

struct nvjpegJpegState {
	nvjpegHandle_t handle; // NULL once destroyed
	pthread_t thread;
	int declared, channels;
	size_t queued[MAX_STREAMS];
};

// A misuse gives a status that no file can cause, so that it is not taken for a bad sample.
#define ALLOWED(condition) if (!(condition)) return refuse(0, "nvJPEG: failed: " #condition), NVJPEG_STATUS_NOT_INITIALIZED
#define ENTER_NVJPEG LOCK; CUcontext context = depth ? stack[depth - 1] : NULL; ALLOWED(context && context->retained)
#define OWN_STATE ALLOWED(state && state->handle && state->handle->context == context); ALLOWED(pthread_equal(state->thread, pthread_self())); ALLOWED(is_past(state->queued, NULL))

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t *device, nvjpegPinnedAllocator_t *host, unsigned flags, nvjpegHandle_t *handle) {
	ENTER_NVJPEG;
	static bool has_libjpeg;
	ALLOWED(has_libjpeg || (has_libjpeg = shardctl_jpeg_load("libjpeg.so.8") || shardctl_jpeg_load("libjpeg.so.62")));
	if (setting("NVJPEG_DOUBLE_NO_HARDWARE", 0) && backend == NVJPEG_BACKEND_HARDWARE) return NVJPEG_STATUS_ARCH_MISMATCH;
	if (setting("NVJPEG_DOUBLE_NO_HARDWARE", 0) && (flags & NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION)) return NVJPEG_STATUS_INVALID_PARAMETER;
	*handle = calloc(1, sizeof **handle);
	return (*handle)->is_hardware = backend == NVJPEG_BACKEND_HARDWARE, (*handle)->context = context, context->objects++, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
	ENTER_NVJPEG; ALLOWED(handle && handle->context == context && !handle->states);
	return handle->context = NULL, context->objects--, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t *state) {
	ENTER_NVJPEG; ALLOWED(handle && handle->context == context);
	*state = calloc(1, sizeof **state);
	return (*state)->handle = handle, (*state)->thread = pthread_self(), handle->states++, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t state) {
	ENTER_NVJPEG; OWN_STATE;
	return state->handle->states--, state->handle = NULL, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t handle, nvjpegJpegState_t state, int count, int threads, nvjpegOutputFormat_t format) {
	ENTER_NVJPEG; OWN_STATE;
	ALLOWED(state->handle == handle && count > 0 && threads > 0 && (format == NVJPEG_OUTPUT_Y || format == NVJPEG_OUTPUT_RGBI));
	return state->declared = count, state->channels = format == NVJPEG_OUTPUT_Y ? 1 : 3, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedPreAllocate(nvjpegHandle_t handle, nvjpegJpegState_t state, int count, int width, int height, nvjpegChromaSubsampling_t subsampling, nvjpegOutputFormat_t format) {
	ENTER_NVJPEG; OWN_STATE;
	ALLOWED(state->handle == handle && handle->is_hardware && count > 0 && width > 0 && height > 0);
	return counts.preallocations++, NVJPEG_STATUS_SUCCESS;
}

// Returns the frame of a baseline file, from its number of bits on.
static const unsigned char *baseline_frame(const unsigned char *file, size_t size) {
	for (size_t at = 2; at + 10 < size && file[at] == 0xff && file[at + 1] != 0xda; at += 2 + (file[at + 2] << 8 | file[at + 3]))
		if (file[at + 1] == 0xc0) return file + at + 4;
	return NULL;
}

static bool is_supported(const unsigned char *frame) {
	return frame && frame[0] == 8 && (frame[5] == 1 || frame[5] == 3) && (frame[3] << 8 | frame[4]) <= setting("NVJPEG_DOUBLE_WIDEST", 16384);
}

nvjpegStatus_t nvjpegJpegStreamCreate(nvjpegHandle_t handle, nvjpegJpegStream_t *header) {
	ENTER_NVJPEG; ALLOWED(handle && handle->context == context);
	*header = calloc(1, sizeof **header);
	return (*header)->handle = handle, handle->states++, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStreamDestroy(nvjpegJpegStream_t header) {
	ENTER_NVJPEG; ALLOWED(header && header->handle);
	return header->handle->states--, header->handle = NULL, NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStreamParseHeader(nvjpegHandle_t handle, const unsigned char *file, size_t size, nvjpegJpegStream_t header) {
	ENTER_NVJPEG; ALLOWED(header && header->handle == handle);
	return header->is_parsed = true, header->is_supported = is_supported(baseline_frame(file, size)), NVJPEG_STATUS_SUCCESS;
}

// As in the library, the answer is 0 for yes.
nvjpegStatus_t nvjpegDecodeBatchedSupported(nvjpegHandle_t handle, nvjpegJpegStream_t header, int *answer) {
	ENTER_NVJPEG; ALLOWED(header && header->handle == handle && header->is_parsed);
	return *answer = header->is_supported ? 0 : 2, NVJPEG_STATUS_SUCCESS;
}

static wide checksum(const unsigned char *file, size_t size) {
	wide sum = 0;
	for (size_t i = 0; i < size; i++) sum = sum * 31 + file[i];
	return sum;
}

static void perform_decode(const work *w) {
	const wide row = w->numbers[0], height = w->numbers[1], pitch = w->numbers[2];
	if (checksum((const void *)w->origins, w->size) != w->numbers[3]) fault("a JPEG file changed before its stream was done");
	for (wide y = 0; y < height; y++) memcpy(w->to + y * pitch, w->from + y * row, row);
	free((void *)w->from);
}

static nvjpegStatus_t queue_decode(nvjpegJpegState_t state, const unsigned char *file, size_t size, const nvjpegImage_t *to, CUstream stream) {
	const unsigned char *frame = baseline_frame(file, size);
	if (!is_supported(frame)) return counts.unsupported++, NVJPEG_STATUS_JPEG_NOT_SUPPORTED;
	jpeg_region whole = {.channels = state->channels, .reduction = 1, .width = frame[3] << 8 | frame[4], .height = frame[1] << 8 | frame[2]};
	const size_t row = whole.width * whole.channels, bytes = row * whole.height;
	ALLOWED(to->pitch[0] >= row);
	if (setting("CUDA_DOUBLE_IDLE", 0)) return NVJPEG_STATUS_SUCCESS;
	uint8_t *pixels = malloc(bytes);
	if (shardctl_jpeg_decode(file, size, &whole, pixels, bytes, NULL, NULL)) return free(pixels), NVJPEG_STATUS_BAD_JPEG;
	for (size_t i = 0, bias = setting("NVJPEG_DOUBLE_BIAS", 0); bias && i < bytes; i++) pixels[i] += bias;
	touches = 0;
	char *memory = use(on_device, stream, (uintptr_t)to->channel[0], to->pitch[0] * (whole.height - 1) + row, true);
	ALLOWED(memory || (free(pixels), false));
	enqueue(stream, (work){.perform = perform_decode, .to = memory, .from = (char *)pixels, .origins = (const char *)file, .size = size, .numbers = {row, whole.height, to->pitch[0], checksum(file, size)}}, 0);
	return state->queued[stream - streams] = stream->end.count[stream - streams], NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char *const *files, const size_t *sizes, nvjpegImage_t *destinations, cudaStream_t stream) {
	ENTER_NVJPEG; OWN_STATE;
	ALLOWED(state->handle == handle && state->declared && stream >= streams + MAX_DEVICES && stream < streams + MAX_STREAMS && stream->context == context);
	counts.batches++;
	for (int i = 0; i < state->declared; i++, counts.files++) {
		nvjpegStatus_t status = queue_decode(state, files[i], sizes[i], &destinations[i], stream);
		if (status) return state->declared = 0, status;
	}
	return NVJPEG_STATUS_SUCCESS;
}

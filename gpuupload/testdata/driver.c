// A double of libcuda.so.1, stricter than the driver: see queue.h. It wants a context on the calling thread, keeps each
// device's objects apart, and fails the last release of a context in which something has leaked. It has no call that
// waits for a whole device. Its settings are read at each use:
//
//   CUDA_DOUBLE_DEVICES           how many there are (1)
//   CUDA_DOUBLE_MEMORY            the bytes that each has (4e9). Pinned memory is refused above 1 GiB a piece
//   CUDA_DOUBLE_BYTES_PER_SECOND  the speed of copies (25e9)
//   CUDA_DOUBLE_CAPTURING         if 1, another thread is capturing a graph
//   CUDA_DOUBLE_SKIP_WAIT         ignores the Nth wait after this is set, as if the caller had left it out
//   CUDA_DOUBLE_IDLE              if 1, kernels and nvJPEG do no work, which leaves the caller's own share of the CPU
//   CUDA_DOUBLE_QUIET             if set, it does not print why it refuses a call

#include <cuda.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

// The kernel's own source, with what nvcc would supply.
#define KERNEL static
#define INLINE static inline
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static float __fdiv_rn(float a, float b) { return a / b; }
static float __fsub_rn(float a, float b) { return a - b; }
static unsigned __float_as_uint(float value) { return (union { float value; unsigned bits; }){value}.bits; }
static unsigned short half_bits(float value) { return (union { _Float16 value; unsigned short bits; }){value}.bits; }
#include "../kernel/convert.cu"

#include "queue.h"

#define atomicAdd(place, amount) (*(place) += (amount))
#define MEMORY_AT(address) memory_at(address)
#include "../../internal/gpudecode/kernel/steps.cu"

// Tests read these.
struct { long launches, batches, files, preallocations, unsupported; } shardctl_double_counts;
#define counts shardctl_double_counts

struct CUevent_st {
	CUcontext context; // NULL once destroyed
	bool is_timed, is_recorded;
	moment at;
};

struct CUmod_st {
	CUcontext context; // NULL once unloaded
	char *ptx;
	bool runs_tasks; // or else converts
	size_t launched[MAX_STREAMS];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[MAX_DEVICES];
static bool initialized;
static __thread CUcontext stack[16];
static __thread int depth;
static __thread CUstreamCaptureMode capture_mode;

static double setting(const char *name, double otherwise) {
	const char *text = getenv(name);
	return text && *text ? atof(text) : otherwise;
}

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
#define LOCK pthread_mutex_t *held __attribute__((cleanup(unlock))) = (pthread_mutex_lock(&mutex), &mutex)
#define REQUIRE(condition, code) if (!(condition)) return refuse(CUDA_ERROR_##code, "failed: " #condition)
#define ENTER                                              \
	LOCK;                                                  \
	touches = 0;                                           \
	CUcontext context = depth ? stack[depth - 1] : NULL;   \
	REQUIRE(context && context->retained, INVALID_CONTEXT)
#define OWN(object) REQUIRE((object) && (object)->context == context, INVALID_HANDLE)
#define OWN_STREAM                                                                        \
	if (!stream || stream == CU_STREAM_LEGACY) stream = &streams[context - contexts];     \
	REQUIRE(stream >= streams && stream < streams + MAX_STREAMS, INVALID_HANDLE);         \
	OWN(stream)
#define UNSAFE_IN_CAPTURE REQUIRE(capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL || !setting("CUDA_DOUBLE_CAPTURING", 0), STREAM_CAPTURE_UNSUPPORTED)

static bool skips_wait(void) {
	static int chosen, seen;
	int wanted = setting("CUDA_DOUBLE_SKIP_WAIT", 0);
	if (wanted != chosen) chosen = wanted, seen = 0;
	return chosen && ++seen == chosen;
}

// synchronize lets other threads call while it sleeps.
static CUresult synchronize(moment m) {
	pthread_mutex_unlock(&mutex);
	for (double left; (left = m.time - now()) > 0;) nanosleep(&(struct timespec){left, fmod(left, 1) * 1e9}, NULL);
	pthread_mutex_lock(&mutex);
	reach(&m);
	return has_faulted ? (has_faulted = false, CUDA_ERROR_ILLEGAL_ADDRESS) : CUDA_SUCCESS;
}

// Devices and contexts

static int devices(void) { return fmin(MAX_DEVICES, setting("CUDA_DOUBLE_DEVICES", 1)); }
CUresult cuInit(unsigned flags) { return initialized = true, devices() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDeviceGetCount(int *count) { REQUIRE(initialized, NOT_INITIALIZED); return *count = devices(), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { REQUIRE(ordinal >= 0 && ordinal < devices(), INVALID_DEVICE); return *device = ordinal, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	LOCK;
	REQUIRE(initialized && device >= 0 && device < devices(), INVALID_DEVICE);
	*context = streams[device].context = &contexts[device];
	return contexts[device].retained++, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
	LOCK;
	REQUIRE(contexts[device].retained, INVALID_CONTEXT);
	if (--contexts[device].retained || !contexts[device].objects) return CUDA_SUCCESS;
	return refuse(CUDA_ERROR_ILLEGAL_STATE, "memory, a stream, an event or a module has leaked");
}

CUresult cuCtxPushCurrent(CUcontext context) { REQUIRE(context >= contexts && context < contexts + MAX_DEVICES && depth < 16, INVALID_CONTEXT); return stack[depth++] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { REQUIRE(depth, INVALID_CONTEXT); return *context = stack[--depth], CUDA_SUCCESS; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
	CUstreamCaptureMode before = capture_mode;
	return capture_mode = *mode, *mode = before, CUDA_SUCCESS;
}

// Memory

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
	ENTER; UNSAFE_IN_CAPTURE; REQUIRE(size, INVALID_VALUE);
	if (size > 1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
	return allocate(&pinned, context, size), *pointer = pinned->address, CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
	ENTER; UNSAFE_IN_CAPTURE; REQUIRE(size, INVALID_VALUE);
	if (context->memory + size > setting("CUDA_DOUBLE_MEMORY", 4e9)) return CUDA_ERROR_OUT_OF_MEMORY;
	context->memory += size;
	return allocate(&on_device, context, size), *pointer = (CUdeviceptr)on_device->address, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) { ENTER; UNSAFE_IN_CAPTURE; return release(&pinned, context, (uintptr_t)pointer); }
CUresult cuMemFree(CUdeviceptr pointer) { ENTER; UNSAFE_IN_CAPTURE; return release(&on_device, context, pointer); }

static void perform_copy(const work *w) { memcpy(w->to, w->from, w->size); }

static CUresult copy(CUstream stream, char *to, const char *from, size_t size) {
	if (!to || !from) return CUDA_ERROR_ILLEGAL_ADDRESS;
	enqueue(stream, (work){.perform = perform_copy, .to = to, .from = from, .size = size}, size / setting("CUDA_DOUBLE_BYTES_PER_SECOND", 25e9));
	return CUDA_SUCCESS;
}

// The driver would copy from memory that is not pinned, but not asynchronously.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
	ENTER; OWN_STREAM;
	char *data = use(on_device, stream, to, size, true);
	return copy(stream, data, data ? use(pinned, stream, (uintptr_t)from, size, false) : NULL, size);
}

// The driver may finish a copy to memory that is not pinned before it returns, but does not promise to.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
	ENTER; OWN_STREAM;
	return copy(stream, to, use(on_device, stream, from, size, false), size);
}

// Streams and events

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
	ENTER; REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED); // any other kind would wait for the model
	for (*stream = streams + MAX_DEVICES; *stream < streams + MAX_STREAMS; ++*stream) {
		if ((*stream)->context || (*stream)->first) continue;
		**stream = (struct CUstream_st){.context = context, .done = (*stream)->done};
		(*stream)->end.count[*stream - streams] = (*stream)->done;
		return context->objects++, CUDA_SUCCESS;
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) { return cuStreamCreate(stream, flags); }
CUresult cuStreamDestroy(CUstream stream) { ENTER; OWN_STREAM; REQUIRE(stream >= streams + MAX_DEVICES, INVALID_HANDLE); return stream->context = NULL, context->objects--, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { ENTER; OWN_STREAM; UNSAFE_IN_CAPTURE; return synchronize(stream->end); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
	ENTER; OWN_STREAM; OWN(event); REQUIRE(!flags, INVALID_VALUE);
	if (!skips_wait()) await(stream, &event->at);
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
	ENTER; REQUIRE(flags & CU_EVENT_BLOCKING_SYNC, NOT_SUPPORTED); // a wait for any other kind spins on a core
	*event = malloc(sizeof **event);
	**event = (struct CUevent_st){.context = context, .is_timed = !(flags & CU_EVENT_DISABLE_TIMING)};
	return context->objects++, CUDA_SUCCESS;
}

// The memory stays, so that a later use is refused.
CUresult cuEventDestroy(CUevent event) { ENTER; OWN(event); return event->context = NULL, context->objects--, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
	ENTER; OWN_STREAM; OWN(event);
	stream->end.time = fmax(stream->end.time, now());
	return event->at = stream->end, event->is_recorded = true, CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) { ENTER; OWN(event); UNSAFE_IN_CAPTURE; return skips_wait() ? CUDA_SUCCESS : synchronize(event->at); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
	ENTER; OWN(start); OWN(end);
	REQUIRE(start->is_timed && end->is_timed && start->is_recorded && end->is_recorded, INVALID_HANDLE);
	REQUIRE(is_past(start->at.count, NULL) && is_past(end->at.count, NULL), NOT_READY);
	return *milliseconds = (end->at.time - start->at.time) * 1e3, CUDA_SUCCESS;
}

// The kernels

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
	ENTER;
	const char *version = strstr(image, ".version ");
	REQUIRE(version && strstr(image, ".target sm_"), INVALID_PTX);
	REQUIRE(atof(version + strlen(".version ")) <= 8.0, UNSUPPORTED_PTX_VERSION); // as the first CUDA 12 driver
	*module = malloc(sizeof **module);
	**module = (struct CUmod_st){.context = context, .ptx = strdup(image)};
	return context->objects++, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
	ENTER; OWN(module); REQUIRE(is_past(module->launched, NULL), ILLEGAL_STATE);
	return free(module->ptx), module->context = NULL, context->objects--, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
	char entry[64];
	snprintf(entry, sizeof entry, ".entry %s(", name);
	ENTER; OWN(module); REQUIRE(strstr(module->ptx, entry), NOT_FOUND);
	module->runs_tasks = !strcmp(name, "run_tasks");
	return *function = (CUfunction)module, CUDA_SUCCESS;
}

static void perform_kernel(const work *w) {
	const wide *n = w->numbers;
	blockDim.x = w->threads;
	for (blockIdx.x = setting("CUDA_DOUBLE_IDLE", 0) ? w->blocks : 0; blockIdx.x < w->blocks; blockIdx.x++)
		for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
			convert(w->to, (const void *)w->from, (const void *)w->origins, (const void *)w->erasures, n[0], n[1], n[2], n[3], n[4], n[5], w->scales[0], w->scales[1], w->scales[2]);
}

// The blocks run last to first, so that a task which needs an earlier one of the same launch shows it.
static void perform_tasks(const work *w) {
	blockDim.x = w->threads;
	for (blockIdx.x = setting("CUDA_DOUBLE_IDLE", 0) ? 0 : w->blocks; blockIdx.x-- > 0;) {
		const task *t = (const task *)w->from + blockIdx.x / w->numbers[0];
		if (!is_free_for_task(t->in, w) || !is_free_for_task(t->out, w) || !is_free_for_task(t->table, w)) return;
		for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) run_tasks((const task *)w->from, w->numbers[0]);
	}
}

static CUresult launch_tasks(CUstream stream, unsigned blocks, unsigned threads, void **arguments) {
	work w = {.perform = perform_tasks, .blocks = blocks, .threads = threads, .numbers = {*(wide *)arguments[1]}};
	REQUIRE(w.numbers[0] && blocks % w.numbers[0] == 0 && *(wide *)arguments[0] % _Alignof(task) == 0, INVALID_VALUE);
	if (!(w.from = use(on_device, stream, *(wide *)arguments[0], blocks / w.numbers[0] * sizeof(task), true))) return CUDA_ERROR_ILLEGAL_ADDRESS;
	return enqueue(stream, w, 0), counts.launches++, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
	CUmodule module = (CUmodule)function;
	ENTER; OWN_STREAM; OWN(module);
	REQUIRE(grid_x >= 1 && grid_x < 1u << 31 && block_x >= 1 && block_x <= 1024 && arguments && !extra, INVALID_VALUE);
	REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !shared_bytes, NOT_SUPPORTED);
	if (module->runs_tasks) {
		CUresult result = launch_tasks(stream, grid_x, block_x, arguments);
		return module->launched[stream - streams] = stream->end.count[stream - streams], result;
	}
	work w = {.perform = perform_kernel, .blocks = grid_x, .threads = block_x};
	for (int i = 0; i < 6; i++) w.numbers[i] = *(wide *)arguments[4 + i];
	for (int i = 0; i < 3; i++) w.scales[i] = *(scale *)arguments[10 + i];
	wide height = w.numbers[0], element = w.numbers[3], dst = *(wide *)arguments[0];
	wide rows = (grid_x + height - 1) / height, values = rows * height * w.numbers[1] * w.numbers[2];
	wide bytes = element == AS_UINT8 ? 1 : element == AS_FLOAT32 ? 4 : 2;
	REQUIRE(dst % bytes == 0 && *(wide *)arguments[3] % _Alignof(erasure) == 0, MISALIGNED_ADDRESS);
	if (!(w.from = use(on_device, stream, *(wide *)arguments[1], values, false)) || !(w.origins = use(on_device, stream, *(wide *)arguments[2], rows * sizeof(row_origin), false)) ||
	    (w.numbers[5] && !(w.erasures = use(on_device, stream, *(wide *)arguments[3], rows * w.numbers[5] * sizeof(erasure), false))) ||
	    !(w.to = use(on_device, stream, dst, values * bytes, true)))
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	enqueue(stream, w, 0);
	return module->launched[stream - streams] = stream->end.count[stream - streams], CUDA_SUCCESS;
}

#include "nvjpeg_double.h"

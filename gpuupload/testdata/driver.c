// A double of libcuda.so.1 with one device. Queued work happens only when something waits for it, so a missing wait
// or a buffer reused early gives wrong bytes. Like the driver, it wants a context on the calling thread.

#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct work {
	struct work *next;
	void *to;
	const void *from;
	size_t size;
	struct CUstream_st *awaited; // for a wait: the stream, and how much of it must be done
	size_t count;
} work;

struct CUstream_st {
	work *first, *last;
	size_t queued, done;
};

struct CUevent_st {
	struct CUstream_st *stream;
	size_t count;
};

typedef struct block {
	struct block *next;
	size_t size;
	char data[];
} block;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st default_stream;
static block *pinned, *on_device;
static int initialized, retained;
static __thread int pushed;

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
#define LOCK pthread_mutex_t *held __attribute__((cleanup(unlock))) = (pthread_mutex_lock(&mutex), &mutex)
#define ENTER \
	LOCK;     \
	if (!pushed || !retained) return CUDA_ERROR_INVALID_CONTEXT

static CUstream resolve(CUstream stream) { return stream ? stream : &default_stream; }

static CUresult enqueue(CUstream stream, work item) {
	work *copy = memcpy(malloc(sizeof item), &item, sizeof item);
	*(stream->first ? &stream->last->next : &stream->first) = copy;
	stream->last = copy;
	stream->queued++;
	return CUDA_SUCCESS;
}

static CUresult perform(CUstream stream, size_t count) {
	while (stream && stream->done < count) {
		work *item = stream->first;
		perform(item->awaited, item->count);
		if (item->size) memcpy(item->to, item->from, item->size);
		stream->first = item->next;
		stream->done++;
		free(item);
	}
	return CUDA_SUCCESS;
}

static CUresult allocate(block **list, void **pointer, size_t size) {
	if (size > (size_t)1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
	block *b = calloc(1, sizeof *b + size);
	b->next = *list, b->size = size, *list = b, *pointer = b->data;
	return CUDA_SUCCESS;
}

static block **find(block **list, const void *pointer, size_t size) {
	for (; *list; list = &(*list)->next)
		if ((*list)->data == pointer && size <= (*list)->size) return list;
	return NULL;
}

static CUresult release(block **list, const void *pointer) {
	if (!(list = find(list, pointer, 0))) return CUDA_ERROR_INVALID_VALUE;
	block *b = *list;
	*list = b->next;
	memset(b->data, 0xdd, b->size); // kept, so that a late use reads wrong bytes and does not crash
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return initialized = 1, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0, ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { LOCK; retained++; *context = (CUcontext)&retained; return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { LOCK; return --retained < 0 || (!retained && (pinned || on_device)) ? CUDA_ERROR_ILLEGAL_STATE : CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return context == (CUcontext)&retained ? (pushed++, CUDA_SUCCESS) : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxPopCurrent(CUcontext *context) { return pushed ? (pushed--, CUDA_SUCCESS) : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) { ENTER; return allocate(&pinned, pointer, size); }
CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) { ENTER; return allocate(&on_device, (void **)pointer, size); }
CUresult cuMemFreeHost(void *pointer) { ENTER; return release(&pinned, pointer); }
CUresult cuMemFree(CUdeviceptr pointer) { ENTER; return release(&on_device, (void *)pointer); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { ENTER; *stream = calloc(1, sizeof **stream); return flags == CU_STREAM_NON_BLOCKING ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuStreamDestroy(CUstream stream) { ENTER; free(stream); return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { ENTER; return perform(resolve(stream), resolve(stream)->queued); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { ENTER; return enqueue(resolve(stream), (work){.awaited = event->stream, .count = event->count}); }

CUresult cuEventCreate(CUevent *event, unsigned flags) { ENTER; *event = calloc(1, sizeof **event); return CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { ENTER; free(event); return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { ENTER; event->stream = resolve(stream); event->count = event->stream->queued; return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { ENTER; return perform(event->stream, event->count); }

// The driver would copy from memory that is not pinned, but not asynchronously.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
	ENTER;
	if (!find(&pinned, from, size) || !find(&on_device, (void *)to, size)) return CUDA_ERROR_INVALID_VALUE;
	return enqueue(resolve(stream), (work){.to = (void *)to, .from = from, .size = size});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
	ENTER;
	if (!find(&on_device, (void *)from, size)) return CUDA_ERROR_INVALID_VALUE;
	return enqueue(resolve(stream), (work){.to = to, .from = (void *)from, .size = size});
}

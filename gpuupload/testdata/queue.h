// The double's streams and memory. Work is performed only when the host waits for it, and is refused when it is queued
// if nothing orders it against other work on the same memory.

enum { MAX_STREAMS = 256, MAX_DEVICES = 8 };

// A moment is how much of each stream's work has been done by then, and what time it is on the pretended device.
typedef struct {
	size_t count[MAX_STREAMS];
	double time;
} moment;

typedef struct work {
	struct work *next;
	moment after;
	void (*perform)(const struct work *);
	char *to;
	const char *from, *origins, *erasures;
	size_t size;
	unsigned blocks, threads;
	wide numbers[6];
	scale scales[3];
} work;

struct CUctx_st {
	int retained, objects;
	size_t memory;
};

struct CUstream_st {
	CUcontext context; // NULL once destroyed
	work *first, *last;
	size_t done;
	moment end;
};

// The first are the devices' default streams.
static struct CUstream_st streams[MAX_STREAMS];

typedef struct block {
	struct block *next;
	CUcontext context;
	char *address, *data; // differ for device memory, whose address the host cannot read
	size_t size;
	size_t read[MAX_STREAMS], written[MAX_STREAMS]; // each stream's count at its last use
} block;

static block *pinned, *on_device;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static CUresult refuse(CUresult code, const char *why) {
	if (!getenv("CUDA_DOUBLE_QUIET")) fprintf(stderr, "driver double: %s\n", why);
	return code;
}

static void await(CUstream stream, const moment *m) {
	for (int s = 0; s < MAX_STREAMS; s++)
		if (stream->end.count[s] < m->count[s]) stream->end.count[s] = m->count[s];
	stream->end.time = fmax(stream->end.time, m->time);
}

// Where the work that is being queued will be noted, unless it is refused.
static size_t *touched[4];
static int touches;

static void enqueue(CUstream stream, work item, double seconds) {
	item.after = stream->end;
	work *copy = memcpy(malloc(sizeof item), &item, sizeof item);
	*(stream->first ? &stream->last->next : &stream->first) = copy;
	stream->last = copy;
	size_t count = ++stream->end.count[stream - streams];
	while (touches) *touched[--touches] = count;
	stream->end.time = fmax(stream->end.time, now()) + seconds;
}

static void reach(const moment *m) {
	for (int s = 0; s < MAX_STREAMS; s++) {
		for (CUstream stream = &streams[s]; stream->done < m->count[s]; stream->done++) {
			work *item = stream->first;
			reach(&item->after);
			item->perform(item);
			stream->first = item->next;
			free(item);
		}
	}
}

// is_past says whether these uses are over for the host, or will be for the next work on a stream.
static bool is_past(const size_t *uses, CUstream stream) {
	for (int s = 0; s < MAX_STREAMS; s++)
		if (uses[s] > streams[s].done && !(stream && uses[s] <= stream->end.count[s])) return false;
	return true;
}

static block *find(block *list, CUcontext context, uintptr_t address, size_t size) {
	for (; list; list = list->next) {
		size_t offset = address - (uintptr_t)list->address;
		if (list->context == context && offset < list->size && size <= list->size - offset) return list;
	}
	return NULL;
}

// use notes that the stream's next work touches memory, and returns where the bytes are. It returns NULL if it may not.
static char *use(block *list, CUstream stream, uintptr_t address, size_t size, bool writes) {
	block *b = find(list, stream->context, address, size);
	if (!b) return refuse(0, list == pinned ? "the host's memory is not pinned" : "out of the bounds of this device's memory"), NULL;
	if (!is_past(b->written, stream)) return refuse(0, "memory is used without a wait for the work that writes it"), NULL;
	if (writes && !is_past(b->read, stream)) return refuse(0, "memory is written without a wait for the work that reads it"), NULL;
	touched[touches++] = &(writes ? b->written : b->read)[stream - streams];
	return b->data + (address - (uintptr_t)b->address);
}

// A fault of work that was queued earlier is reported by the next wait.
static bool has_faulted;
static bool fault(const char *why) { return refuse(0, why), has_faulted = true, false; }

static block *block_at(wide address) {
	block *b = on_device;
	while (b && address - (uintptr_t)b->address >= b->size) b = b->next;
	return b;
}

static unsigned char *memory_at(wide address) {
	block *b = address ? block_at(address) : NULL;
	return b ? (unsigned char *)b->data + (address - (uintptr_t)b->address) : NULL;
}

// A task's addresses lie in the device's memory, so they can be checked only when it is performed. No work of another
// stream may be left on that memory then, since its host waits for the tasks before it queues more.
static bool is_free_for_task(wide address, const work *w) {
	block *b = address ? block_at(address) : NULL;
	if (address && !b) return fault("a task's address is not in the device's memory");
	for (int s = 0; b && s < MAX_STREAMS; s++)
		if (streams[s].first != w && (b->read[s] > streams[s].done || b->written[s] > streams[s].done)) return fault("a task uses memory without a wait for other work on it");
	return true;
}

static void allocate(block **list, CUcontext context, size_t size) {
	block *b = malloc(sizeof *b);
	*b = (block){.next = *list, .context = context, .size = size, .data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
	memset(b->data, 0xcd, size); // the driver's is not zeroed either
	b->address = list == &pinned ? b->data : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*list = b;
	context->objects++;
}

static CUresult release(block **list, CUcontext context, uintptr_t address) {
	bool is_pinned = list == &pinned;
	while (*list && (uintptr_t)(*list)->address != address) list = &(*list)->next;
	block *b = *list;
	if (!b || b->context != context) return CUDA_ERROR_INVALID_VALUE;
	if (!is_past(b->read, NULL) || !is_past(b->written, NULL)) return refuse(CUDA_ERROR_ILLEGAL_STATE, "memory is freed while work on it is queued");
	*list = b->next;
	munmap(b->data, b->size);
	if (!is_pinned) munmap(b->address, b->size), context->memory -= b->size;
	context->objects--;
	free(b);
	return CUDA_SUCCESS;
}

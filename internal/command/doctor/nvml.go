//go:build cgo && linux

package doctor

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>

typedef struct { unsigned gpu, memory; } nvml_utilization;

static int (*nvml_count)(unsigned *);
static int (*nvml_handle)(unsigned, void **);
static int (*nvml_name)(void *, char *, unsigned);
static int (*nvml_rates)(void *, nvml_utilization *);

// Returns the number of GPUs, which is 0 without the library or its driver.
static unsigned nvml_load(void) {
	void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
	if (!library) return 0;
	int (*init)(void) = dlsym(library, "nvmlInit_v2");
	nvml_count = dlsym(library, "nvmlDeviceGetCount_v2");
	nvml_handle = dlsym(library, "nvmlDeviceGetHandleByIndex_v2");
	nvml_name = dlsym(library, "nvmlDeviceGetName");
	nvml_rates = dlsym(library, "nvmlDeviceGetUtilizationRates");
	unsigned count = 0;
	if (!init || !nvml_count || !nvml_handle || !nvml_name || !nvml_rates || init() || nvml_count(&count)) return 0;
	return count;
}

// Returns a percentage, or -1 for a GPU that does not tell, as one split by MIG.
static int nvml_read(unsigned index, char *name, unsigned size) {
	void *device;
	nvml_utilization rates;
	if (nvml_handle(index, &device) || nvml_name(device, name, size) || nvml_rates(device, &rates)) return -1;
	return rates.gpu;
}
*/
import "C"

import (
	"fmt"
	"sync"
)

var countGPUs = sync.OnceValue(func() int { return int(C.nvml_load()) })

func readGPU(index int) (gpu GPU, ok bool) {
	var name [96]C.char
	percent := C.nvml_read(C.unsigned(index), &name[0], C.unsigned(len(name)-1))
	return GPU{fmt.Sprintf("GPU %d (%s)", index, C.GoString(&name[0])), float64(percent) / 100}, percent >= 0
}

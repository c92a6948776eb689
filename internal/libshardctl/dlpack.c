#include "dlpack.h"

#include <stdlib.h>

// This only leaves a mark, because it may run in a forked child or as the interpreter exits, where Go cannot.
void shardctl_return_tensor(lent_tensor *tensor) { __atomic_store_n(&tensor->returned, 1, __ATOMIC_RELEASE); }

int shardctl_is_returned(lent_tensor *tensor) { return __atomic_load_n(&tensor->returned, __ATOMIC_ACQUIRE); }

lent_tensor *shardctl_new_tensor(int dimensions) {
	lent_tensor *tensor = calloc(1, sizeof *tensor + 2 * dimensions * sizeof(int64_t));
	if (tensor) {
		int64_t *shape = tensor->shape_and_strides;
		*tensor = (lent_tensor){.dimensions = dimensions, .type_lanes = 1, .shape = shape, .strides = shape + dimensions, .deleter = shardctl_return_tensor};
	}
	return tensor;
}

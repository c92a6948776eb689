#include "dlpack.h"

#include <stdlib.h>

// This only leaves a mark, because it may run in a forked child or as the interpreter exits, where Go cannot.
void shardctl_return_tensor(lent_tensor *tensor) { __atomic_store_n(&tensor->returned, 1, __ATOMIC_RELEASE); }

int shardctl_is_returned(lent_tensor *tensor) { return __atomic_load_n(&tensor->returned, __ATOMIC_ACQUIRE); }

lent_tensor *shardctl_new_tensor(void) {
	lent_tensor *tensor = calloc(1, sizeof *tensor);
	if (tensor)
		*tensor = (lent_tensor){.type_lanes = 1, .shape = tensor->sizes, .strides = tensor->steps, .deleter = shardctl_return_tensor};
	return tensor;
}

#include <stdint.h>

// The start of this is DLPack's DLManagedTensor.
typedef struct lent_tensor {
	uintptr_t data;
	int32_t device_type, device_id, dimensions;
	uint8_t type_code, type_bits;
	uint16_t type_lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
	void *context;
	void (*deleter)(struct lent_tensor *);

	int returned;
	int64_t shape_and_strides[];
} lent_tensor;

lent_tensor *shardctl_new_tensor(int dimensions);
void shardctl_return_tensor(lent_tensor *tensor);
int shardctl_is_returned(lent_tensor *tensor);

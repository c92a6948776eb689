// The part of nvJPEG's interface that we use, so that a build needs no header of NVIDIA's for it. The double of the library
// checks these against that header.

#include <stddef.h>
#include <stdint.h>

enum { JPEG_BAD_PARAMETER = 2, JPEG_BAD_FILE = 3, JPEG_NOT_SUPPORTED = 4, JPEG_NO_MEMORY = 5, JPEG_FAILED = 6, JPEG_INCOMPLETE = 10 };
enum { JPEG_ON_CORES = 2, JPEG_ON_HARDWARE = 3 };
enum { JPEG_STRICT = 1 << 2, JPEG_SMOOTHS_COLOR = 1 << 5 };
enum { JPEG_AS_GREY = 2, JPEG_AS_RGB = 5 };
enum { JPEG_FULL_COLOR = 0 };

typedef struct {
	uintptr_t planes[4];
	size_t strides[4];
} jpeg_destination;

// The first two return 0 where the library, or one of its functions, is missing. The others return its status, which is 0 for success.
int shardctl_nvjpeg_load(const char *file);
int shardctl_nvjpeg_has_video_library(void);
int shardctl_nvjpeg_create(int backend, unsigned flags, uintptr_t *handle);
int shardctl_nvjpeg_destroy(uintptr_t handle);
int shardctl_nvjpeg_create_state(uintptr_t handle, uintptr_t *state);
int shardctl_nvjpeg_destroy_state(uintptr_t state);
int shardctl_nvjpeg_create_header(uintptr_t handle, uintptr_t *header);
int shardctl_nvjpeg_destroy_header(uintptr_t header);
int shardctl_nvjpeg_check(uintptr_t handle, uintptr_t header, const uint8_t *file, size_t size);
// Unless width is 0, it first has the buffers made for so many pictures of that size.
int shardctl_nvjpeg_decode(uintptr_t handle, uintptr_t state, int count, int width, int height, int format, const uint8_t *const *files, const size_t *sizes, jpeg_destination *destinations, void *stream);

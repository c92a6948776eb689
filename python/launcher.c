// The package's shardctl command. Its code is in the library beside it: see cmd/shardctl/library.go.

#include <dlfcn.h>
#include <stdio.h>

#ifdef __APPLE__
#define THIS_FOLDER "@loader_path"
#else
#define THIS_FOLDER "$ORIGIN"
#endif

int main(void) {
	void *library = dlopen(THIS_FOLDER "/libshardctl.so", RTLD_NOW | RTLD_LOCAL);
	int (*run)(void) = library ? dlsym(library, "shardctlMain") : NULL;
	if (!run) {
		fprintf(stderr, "shardctl: %s\n", dlerror());
		return 1;
	}
	return run();
}

GO ?= go
# What scripts/tools and scripts/cuda-libs install. Tests use the tools that are there, and skip without them.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/shardctl-dev
export PATH := $(TOOLS)/python/bin:$(TOOLS)/tools/bin:$(TOOLS)/emulators/bin:$(PATH):$(TOOLS)/portability/bin

CUDA_ENV = CGO_CFLAGS="-O2 -g -Wno-deprecated-declarations -I$(TOOLS)/cuda/include" CGO_LDFLAGS="-L$(TOOLS)/cuda/lib -ldl -lpthread"
# golangci-lint caches findings with their absolute paths, and misses nolint comments in those of another checkout.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)
DARWIN_CC = zig cc -target aarch64-macos
DARWIN_ENV = CGO_ENABLED=1 GOOS=darwin GOARCH=arm64 CC="$(DARWIN_CC)" C_INCLUDE_PATH="$(CURDIR)/scripts/darwin"
PHOTOS = $(or $(DATA),$(wildcard ../shared/data/photos))

.PHONY: build cuda cuda-libs wheel release demo test test-cuda test-python gpu-check test-arm64 test-install fuzz lint check-darwin check-api bench

build:
	$(GO) build -o bin/shardctl ./cmd/shardctl

cuda: cuda-libs
	$(CUDA_ENV) $(GO) build -tags cuda -o bin/shardctl ./cmd/shardctl

cuda-libs:
	scripts/cuda-libs "$(TOOLS)/cuda"

wheel:
	scripts/wheel "$(TOOLS)" dist

release: wheel
	scripts/wheel-command "$(TOOLS)" dist

demo:
	$(GO) run ./examples/demo $(if $(DATA),"$(DATA)")

# A build without cgo must give the same pixels. It cannot load libjpeg-turbo, so its JPEGs differ.
test:
	$(GO) test -race -timeout 40m ./...
	$(GO) -C bench test -race ./...
	$(GO) test -tags purego ./internal/codec/text
	CGO_ENABLED=0 $(GO) test ./internal/decode -run 'Folded|Normalize|Released|KeepTheirPixels' -skip 'Released/jpeg'

test-cuda: cuda-libs
	scripts/cuda-kernel "$(TOOLS)/cuda"
	$(CUDA_ENV) LD_LIBRARY_PATH="$(TOOLS)/cuda/double" $(GO) test -count 1 -tags cuda -run CUDA ./gpuupload ./internal/gpudecode ./reader ./cmd/shardctl

test-python: cuda-libs wheel
	scripts/tools "$(TOOLS)"
	"$(TOOLS)/python/bin/pip" install -q --root-user-action ignore --force-reinstall --no-deps dist/*.whl
	SHARDCTL_CUDA_DOUBLE="$(TOOLS)/cuda/double" python3 -m pytest -q python/tests

gpu-check: cuda-libs wheel
	$(CUDA_ENV) scripts/gpu-check build/gpu-check

test-arm64:
	scripts/test-arm64

test-install: wheel
	scripts/test-install "$(TOOLS)"

fuzz:
	scripts/fuzz $(or $(FUZZTIME),30s)

# bench is a module of its own, so ./... leaves it out. Run `go -C bench mod tidy` after a change to go.mod.
lint: cuda-libs
	$(GO) vet ./...
	$(GO) -C bench vet ./...
	CGO_ENABLED=0 GOARCH=arm64 $(GO) vet ./...
	CGO_ENABLED=0 GOARCH=arm64 $(GO) -C bench vet ./...
	$(CUDA_ENV) golangci-lint run --build-tags cuda,libshardctl ./...
	cd bench && golangci-lint run ./...
	ruff check .
	ruff format --check .
	mypy
	mypy --explicit-package-bases examples # several have a train.py
	actionlint

# Compiles the Go and C code and the tests for a Mac. Linking would need Apple's SDK.
check-darwin:
	$(DARWIN_ENV) $(GO) vet -tags libshardctl ./...
	$(DARWIN_ENV) $(GO) -C bench vet ./...
	mkdir -p build && $(DARWIN_CC) -c python/launcher.c -o build/launcher-darwin.o

check-api:
	scripts/check-api

bench: build
	scripts/bench-tools "$(TOOLS)"
	"$(TOOLS)/bench/bin/pip" install -q ./python
	$(GO) -C bench build -o ../build/bench .
	build/bench -data "$(PHOTOS)" -python "$(TOOLS)/bench/bin/python" -only "$(ONLY)" -peers "$(PEERS)" -work "$(WORK)" -runs $(or $(RUNS),3) $(if $(QUICK),-quick)

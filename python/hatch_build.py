"""Builds the Go library and command into the wheel. scripts/wheel then makes that wheel fit for other machines."""

import contextlib
import fcntl
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

GO_SOURCES = ["cmd", "internal", "go.mod", "go.sum", "LICENSE", "scripts/cuda-libs", "scripts/cuda-loader.c"]


def find_cuda() -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return str(importlib.metadata.distribution("nvidia-cuda-runtime-cu12").locate_file("nvidia/cuda_runtime"))
    return os.environ.get("CUDA12_HOME")


@contextlib.contextmanager
def cuda_settings(module: Path, sdk: str) -> Iterator[dict[str, str]]:
    """Prepares what `make cuda` does. Go's cache goes by these paths, so they are the same for every build."""
    folder = Path(subprocess.check_output(["go", "env", "GOCACHE"], text=True).strip(), "shardctl-cuda")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = ["bash", str(module / "scripts/cuda-libs"), str(folder), "no-double"]
        subprocess.run(command, env={**os.environ, "CUDA12_HOME": sdk}, check=True)
        yield {
            "CGO_CFLAGS": f"-O2 -Wno-deprecated-declarations '-I{folder}/include' {os.environ.get('CGO_CFLAGS', '')}",
            "CGO_LDFLAGS": f"'-L{folder}/lib' -ldl -lpthread {os.environ.get('CGO_LDFLAGS', '')}",
        }


class GoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        # A source distribution carries the Go module inside it.
        module = Path(self.root, "go") if Path(self.root, "go").is_dir() else Path(self.root).parent
        if self.target_name == "sdist":
            packages = {source.parent.name for source in module.glob("*/*.go")} - {"bench"}
            for name in [*GO_SOURCES, *sorted(packages)]:
                build_data["force_include"][str(module / name)] = f"go/{name}"
            return
        native = Path(self.root, "shardctl/_bin") if version == "editable" else Path(self.scratch.name)
        self.build(module, native)
        if version != "editable":
            build_data["force_include"][str(native)] = "shardctl/_bin"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())

    def build(self, module: Path, native: Path) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building shardctl needs Go and a C compiler on PATH")
        if not (sdk := find_cuda()):
            self.app.display_warning("the CUDA 12 headers were not found, so this wheel cannot use a GPU")
        build = ["go", "build", "-buildmode=c-shared", "-trimpath", "-ldflags=-s -w"]
        build += ["-tags=libshardctl,cuda" if sdk else "-tags=libshardctl", "-o", str(native / "libshardctl.so")]
        with contextlib.ExitStack() as stack:
            settings = stack.enter_context(cuda_settings(module, sdk)) if sdk else {}
            environment = {**os.environ, "CGO_ENABLED": "1", **settings}
            subprocess.run([*build, "./cmd/shardctl"], cwd=module, env=environment, check=True)
        (native / "libshardctl.h").unlink()
        compiler = shlex.split(subprocess.check_output(["go", "env", "CC"], text=True))
        subprocess.run([*compiler, Path(self.root, "launcher.c"), "-o", native / "shardctl", "-ldl"], check=True)
        shutil.copyfile(module / "LICENSE", native / "LICENSE")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

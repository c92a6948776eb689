"""Builds the Go library and command into the wheel, with the building machine's libjpeg-turbo beside them."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

GO_FOLDERS = ["cmd", "gpuupload", "internal", "localcache", "reader", "s3", "store", "tarshard", "writer"]
JPEG_NOTICE = "libjpeg.so is libjpeg-turbo. This software is based in part on the work of the Independent JPEG Group.\n"


def find_libjpeg() -> Path | None:
    if chosen := os.environ.get("SHARDCTL_LIBJPEG"):
        return Path(chosen).resolve()
    ldconfig = shutil.which("ldconfig", path=os.environ.get("PATH", "") + ":/sbin")
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout if ldconfig else ""
    for name in re.findall(r"libjpeg\.so\.(?:62|8) \(.*64.*\) => (\S+)", listing):
        if b"jpeg_crop_scanline" in Path(name).read_bytes():
            return Path(name).resolve()
    return None


class GoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        # A source distribution carries the Go module inside it.
        module = Path(self.root, "go") if Path(self.root, "go").is_dir() else Path(self.root).parent
        if self.target_name == "sdist":
            for name in ["go.mod", "go.sum", "LICENSE", *GO_FOLDERS]:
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
        for flags, output, package in [
            (["-buildmode=c-shared"], "libshardctl.so", "./cmd/libshardctl"),
            ([], "shardctl", "./cmd/shardctl"),
        ]:
            command = ["go", "build", "-trimpath", "-ldflags=-s -w", *flags, "-o", str(native / output), package]
            subprocess.run(command, cwd=module, env={**os.environ, "CGO_ENABLED": "1"}, check=True)
        (native / "libshardctl.h").unlink()
        shutil.copyfile(module / "LICENSE", native / "LICENSE")
        if libjpeg := find_libjpeg():
            shutil.copyfile(libjpeg, native / "libjpeg.so")
            share = Path("/usr/share")
            terms = [*share.glob("doc/libjpeg*turbo*/copyright"), *share.glob("licenses/libjpeg-turbo/LICENSE*")]
            (native / "LICENSE.libjpeg").write_bytes(JPEG_NOTICE.encode() + b"".join(t.read_bytes() for t in terms[:1]))
        else:
            self.app.display_warning("libjpeg-turbo was not found, so this wheel needs it wherever it is installed")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

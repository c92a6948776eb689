"""Checks what `make wheel` left in dist/, on a machine that has only glibc 2.28 and a Python."""

import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import datasets
import pytest
from conftest import missing
from PIL import Image

ROOT = Path(__file__).parents[2]
TOOLS = Path(
    os.environ.get("TOOLS") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardctl-dev")
)
BARE = TOOLS / "bare"
LIBRARIES = {"libjpeg", "libdeflate", "libwebp", "libtiff", "libsndfile", "libsoxr", "libmpg123"}


@pytest.fixture(scope="module")
def wheel():
    wheels = list(ROOT.glob("dist/*.whl"))
    if not wheels or not BARE.exists():
        missing("the wheel (make wheel) or the bare Python (scripts/tools)")
    return wheels[0]


@pytest.fixture(scope="module")
def contents(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contents")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


class BareMachine:
    """Runs commands where nothing exists but what manylinux_2_28 promises, a Python, the checkout and a home."""

    def __init__(self, python, home):
        self.home = home
        (sysroot,) = TOOLS.glob("wheel-tools/*/sysroot")
        self._enter = [BARE / "bin/bwrap", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        self._enter += ["--ro-bind", sysroot / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
        for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"):
            self._enter += ["--ro-bind", BARE / "lib" / name, f"/usr/lib64/{name}"]
        self._enter += ["--ro-bind", python, python, "--ro-bind", ROOT, ROOT, "--bind", home, home, "--chdir", home]
        self.run(python / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", "venv")

    def run(self, *command, **settings):
        settings |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        settings |= {"HOME": str(self.home), "PATH": str(self.home / "venv/bin")}
        done = subprocess.run([*self._enter, *command], env=settings, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-6000:]
        return done.stdout

    def install(self, wheel, *options):
        self.run("python", "-m", "pip", "install", "--no-index", "--ignore-installed", *options, wheel)

    def libraries_opened_by(self, *command):
        """Runs a command, and names those of the wheel's libraries that it asked the dynamic linker for."""
        logs = Path(tempfile.mkdtemp(dir=self.home))
        self.run(*command, LD_DEBUG="files", LD_DEBUG_OUTPUT=str(logs / "log"))
        text = "".join(log.read_text() for log in logs.iterdir())
        return set(re.findall(r"opening file=\S*/venv/\S*/shardctl\.libs/(\w+)-", text))


def test_auditwheel_accepts_it(wheel):
    tag = f"manylinux_2_28_{platform.machine()}"
    assert wheel.name.endswith(f"-py3-none-{tag}.whl")
    report = subprocess.check_output([TOOLS / "wheel-tools/bin/auditwheel", "show", wheel], text=True)
    minor = re.search(r'is consistent with the following platform tag: "manylinux_2_(\d+)_', " ".join(report.split()))
    assert minor and int(minor[1]) <= 28, report


def test_it_is_small_and_stripped_and_holds_the_go_code_once(wheel, contents):
    assert wheel.stat().st_size < 50_000_000
    programs = [file for file in contents.rglob("*") if file.is_file() and file.read_bytes().startswith(b"\x7fELF")]
    assert [file.name for file in programs if b"\xff Go buildinf:" in file.read_bytes()] == ["libshardctl.so"]
    for file in programs:
        headers = subprocess.check_output(["readelf", "--wide", "--sections", "--dynamic", file], text=True)
        assert ".symtab" not in headers and ".debug_info" not in headers, file.name
        assert set(re.findall(r"Library r\w*path: \[(.*)\]", headers)) <= {"$ORIGIN", "$ORIGIN/", "$ORIGIN/."}, (
            file.name
        )


def test_each_library_has_its_licence_and_none_is_the_gpl(contents):
    (licenses,) = contents.glob("*.dist-info/licenses")
    notice = (licenses / "NOTICE").read_text()
    for library in (contents / "shardctl.libs").iterdir():
        name = re.sub(r"-[0-9a-f]{8}\.", ".", library.name)
        ((package, terms),) = re.findall(rf"^(\S+): {re.escape(name)}, (.*?),", notice, re.MULTILINE)
        assert any((licenses / package).iterdir())
        assert "GPL" not in terms.replace("LGPL", "")
    assert "Apache License" in (licenses / "github.com/aws/aws-sdk-go-v2/LICENSE.txt").read_text()


def test_it_reads_every_format_with_python_3_10_and_nothing_else(wheel, tmp_path):
    machine = BareMachine(BARE, tmp_path)
    versions = "import os, sys; print(os.confstr('CS_GNU_LIBC_VERSION'), sys.version[:4])"
    assert machine.run("python", "-c", versions) == "glibc 2.28 3.10\n"
    machine.install(wheel, "--find-links", BARE / "wheels")

    assert machine.libraries_opened_by("python", Path(__file__).parent / "jobs/every_format.py", ".") == LIBRARIES
    for_pictures = machine.libraries_opened_by("shardctl", "read", "pictures", "--image", "center-crop=8")
    for_sounds = machine.libraries_opened_by("shardctl", "read", "sounds", "--audio", "resample=12000")
    assert for_pictures | for_sounds == LIBRARIES


def test_the_readme_example_runs(wheel, bucket, tmp_path):
    machine = BareMachine(Path(sys.base_prefix), tmp_path)  # this Python, for its torchvision
    machine.install(wheel, "--no-deps")
    for name, color in [("blue", (0, 0, 255)), ("red", (255, 0, 0))]:
        Image.new("RGB", (300, 260), color).save(tmp_path / f"{name}.jpg")
    pictures = [{"bytes": (tmp_path / f"{name}.jpg").read_bytes(), "path": None} for name in ("blue", "red")]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["blue", "red"]))
    datasets.Dataset.from_dict({"image": pictures, "label": [0, 1]}, features).to_parquet(
        tmp_path / "data/train-0.parquet"
    )
    machine.run("shardctl", "sync", "data", "--to", f"{bucket}/readme/data")

    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    script, replaced = re.subn("hf://datasets/[^/]+/[^/]+", f"{bucket}/readme", example)
    assert replaced == 1
    script += "assert images.shape == (2, 3, 224, 224)\n"
    script += "assert sorted(zip(labels.tolist(), images.mean((2, 3)).argmax(1).tolist())) == [(0, 2), (1, 0)]\n"
    assert "libjpeg" in machine.libraries_opened_by("python", "-c", script)


# The package's command runs inside a shared library, where Go leaves most signals to the host.
COMMAND = [sys.executable, "-m", "shardctl"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_cleanly_at_a_signal(counting, number):
    with subprocess.Popen([*COMMAND, "serve", counting, "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE) as service:
        assert b"http://127.0.0.1:" in service.stdout.readline()
        service.send_signal(number)
        assert service.wait(60) == 0


def test_the_command_ends_quietly_at_a_closed_pipe(counting):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "ls", counting], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_the_command_passes_on_its_status():
    done = subprocess.run([*COMMAND, "ls", "--no-such-flag"], capture_output=True, text=True)
    assert done.returncode == 2 and "no-such-flag" in done.stderr


def test_nvjpeg_is_found_in_the_package_for_cuda_13(tmp_path):
    library = tmp_path / "nvidia" / "cu13" / "lib" / "libnvjpeg.so.13"
    library.parent.mkdir(parents=True)
    library.touch()
    record = tmp_path / "nvidia_nvjpeg-13.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: nvidia-nvjpeg\nVersion: 13.0\n")
    (record / "RECORD").write_text("nvidia/cu13/lib/libnvjpeg.so.13,,\n")
    code = "from shardctl import _native; print(_native._installed_libraries()['SHARDCTL_LIBNVJPEG'])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == str(library)

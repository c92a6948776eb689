import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardctl

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def missing(what):
    (pytest.fail if os.environ.get("SHARDCTL_TEST_STRICT") else pytest.skip)(f"{what} is missing")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


_OUTER_ENVIRONMENT = dict(os.environ)


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    """SmolLM2's tokenizer, whose template has no generation tags. It is all that tests fetch from elsewhere."""
    folder = tmp_path_factory.mktemp("tokenizer")
    script = (
        "import sys, transformers; transformers.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"
    )
    command = [sys.executable, "-c", script, "HuggingFaceTB/SmolLM2-135M-Instruct", folder]
    if subprocess.run(command, env={**_OUTER_ENVIRONMENT, "HF_HUB_DISABLE_TELEMETRY": "1"}).returncode:
        missing("the tokenizer of SmolLM2")
    return folder


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keeps tests from the user's settings, cache and cloud."""
    scratch = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "SLURM_")) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
                patch.delenv(name)
        for name in ("AWS_ENDPOINT_URL", "HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, "http://127.0.0.1:1")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "SHARDCTL_CACHE"):
            patch.setenv(name, str(scratch / name))
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
        patch.setenv("GCE_METADATA_HOST", "127.0.0.1:1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("MASTER_ADDR", "127.0.0.1")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
        yield patch


@pytest.fixture(scope="session")
def bucket(tmp_path_factory, isolated):
    if not shutil.which("minio"):
        missing("minio")
    root, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    (root / "data/datasets").mkdir(parents=True)
    settings = {"ROOT_USER": "local-user", "ROOT_PASSWORD": "local-secret", "UPDATE": "off", "BROWSER": "off"}
    with subprocess.Popen(
        ["minio", "server", root / "data", "--address", address, "--certs-dir", root / "certs", "--quiet"],
        env={**os.environ, **{f"MINIO_{name}": value for name, value in settings.items()}},
    ) as server:
        try:
            for _ in range(600):
                try:
                    urllib.request.urlopen(f"http://{address}/minio/health/cluster").close()
                    break
                except OSError:
                    time.sleep(0.1)
            isolated.setenv("AWS_ENDPOINT_URL", f"http://{address}")
            isolated.setenv("AWS_ACCESS_KEY_ID", "local-user")
            isolated.setenv("AWS_SECRET_ACCESS_KEY", "local-secret")
            yield "s3://datasets"
        finally:
            server.kill()


def write(dest, samples):
    with shardctl.Writer(dest) as writer:
        for sample in samples:
            writer.write(sample)
    return dest


def pixels_of(number):
    return np.random.default_rng(number).integers(0, 256, (40, 48, 3), dtype=np.uint8)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """101 samples, whose key is their class."""
    dest = tmp_path_factory.mktemp("pictures")
    with shardctl.Writer(dest, shard_samples=30) as writer:
        for number in range(101):
            png = io.BytesIO()
            Image.fromarray(pixels_of(number)).save(png, "PNG")
            fields = {"png": png.getvalue(), "cls": number, "txt": f"é{number}", "json": {"n": [number]}}
            writer.write({"__key__": number, **fields})
    return dest


@pytest.fixture(scope="session")
def counting(tmp_path_factory):
    """63 small samples, whose key is their class."""
    dest = tmp_path_factory.mktemp("counting")
    with shardctl.Writer(dest, shard_samples=16) as writer:
        for number in range(63):
            writer.write({"__key__": number, "cls": number, "txt": str(number)})
    return dest


@pytest.fixture(scope="session")
def unindexed(counting, tmp_path_factory):
    dest = tmp_path_factory.mktemp("unindexed")
    return shutil.copytree(counting, dest, ignore=shutil.ignore_patterns(".shardctl"), dirs_exist_ok=True)


def torchrun(ranks):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]


def on_ranks(count, script, folder, *arguments, launcher=()):
    """Runs a script of jobs/, whose ranks each leave FOLDER/RANK.json. Returns {name: [each rank's result]}."""
    command = [sys.executable, *launcher, Path(__file__).parent / "jobs" / script, folder, *arguments]
    environment = {**os.environ, "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-6000:]
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(count)]
    return {name: [results[name] for results in ranks] for name in ranks[0]}


def flat(lists):
    return [item for each in lists for item in each]

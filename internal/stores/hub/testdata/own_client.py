"""Reads the mock of the Hub at $HF_ENDPOINT with huggingface_hub."""

import os
import sys
from pathlib import Path

assert os.environ["HF_ENDPOINT"].startswith("http://127.0.0.1:")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_PROGRESS_BARS="1")

import huggingface_hub as hub  # noqa: E402
from huggingface_hub import errors  # noqa: E402


def download(name, file, **options):
    return Path(hub.hf_hub_download(name, file, repo_type="dataset", **options)).read_text()


def expect_refusal(kind, *arguments, **options):
    try:
        download(*arguments, **options)
    except errors.HfHubHTTPError as error:
        assert type(error) is kind, repr(error)
    else:
        raise AssertionError(f"{arguments} was not refused")


files = hub.HfFileSystem()
assert sorted(files.glob("datasets/a/b/**/*.tar")) == [f"datasets/a/b/data/{n}.tar" for n in ["0", "2", "a b/1"]]
with files.open("hf://datasets/a/b/data/0.tar", block_size=2) as file:
    file.seek(3)
    assert file.read(4) == b"3456"
assert files.cat_file("hf://datasets/a/b@refs/pr/3/data/0.tar") == b"proposed"
assert download("a/b", "README.md") == "hello"
assert download("a/b", "data/a b/1.tar") == "one"
assert (Path(hub.snapshot_download("a/b", repo_type="dataset")) / "data/2.tar").read_text() == "two"

expect_refusal(errors.RemoteEntryNotFoundError, "a/b", "missing")
expect_refusal(errors.RevisionNotFoundError, "a/b", "README.md", revision="v9")
expect_refusal(errors.RepositoryNotFoundError, "a/missing", "0.tar")
for name, kind in [("a/gated", errors.GatedRepoError), ("a/private", errors.RepositoryNotFoundError)]:
    expect_refusal(kind, name, "0.tar")
    assert download(name, "0.tar", token=sys.argv[1]) == "secret"
print("all as expected")

"""A Writer's lock lasts as long as its own process, and no longer."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import shardctl

HOLDER = """
import os, sys, shardctl
writer = shardctl.Writer(sys.argv[1])
for _ in range(24):
    writer.write({"bin": bytes(1 << 20)})
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
os._exit(0)
"""


def test_a_forked_child_does_not_keep_the_lock(tmp_path: Path) -> None:
    command = [sys.executable, "-c", HOLDER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline() == b"forked\n"
        with pytest.raises(shardctl.Error, match=f"another writer.*process {holder.pid}"):
            shardctl.Writer(tmp_path, overwrite=True)
        assert list(tmp_path.glob(".*.partial"))
        os.kill(holder.pid, signal.SIGKILL)
        with shardctl.Writer(tmp_path, overwrite=True) as writer:
            writer.write({"txt": "new"})
        assert sorted(path.name for path in tmp_path.iterdir()) == [".shardctl", "shard-000000.tar"]

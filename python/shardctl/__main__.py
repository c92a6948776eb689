"""Runs the shardctl command that came with this package."""

import os
import signal
import sys

from ._native import BINARIES, environment


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execve(BINARIES / "shardctl", ["shardctl", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()

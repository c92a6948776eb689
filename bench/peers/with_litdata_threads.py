"""LitData with threads as its workers."""

from typing import Any

import with_litdata
from common import Trial

prepare = with_litdata.prepare


def batches(trial: Trial) -> Any:
    return with_litdata.batches(trial, "litdata_threads", "thread")

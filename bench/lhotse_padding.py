"""Prints the share of padding in the batches that Lhotse makes of some durations, for one rank.

Usage: lhotse_padding.py LENGTHS BUDGET WORLD_SIZE. LENGTHS is a JSON file; it and BUDGET are in hundredths of a second.
"""

import json
import sys
from pathlib import Path

from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler

BUCKETS = 30  # as in icefall's recipes; Lhotse's own default of 10 pads more


def main(lengths: str, budget: str, world_size: str) -> None:
    cuts = CutSet.from_cuts(
        MonoCut(str(number), 0, length / 100, 0) for number, length in enumerate(json.loads(Path(lengths).read_text()))
    )
    sampler = DynamicBucketingSampler(
        cuts, max_duration=float(budget) / 100, num_buckets=BUCKETS, shuffle=True, world_size=int(world_size), rank=0
    )
    batches = [[cut.duration for cut in batch] for batch in sampler]
    print(json.dumps({"padding": 1 - sum(map(sum, batches)) / sum(len(batch) * max(batch) for batch in batches)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

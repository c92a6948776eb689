"""Runs the recipe for open_clip on the CPU, which open_clip gives to DistributedDataParallel as a device."""

import runpy
from pathlib import Path

from torch.nn.parallel import DistributedDataParallel

wrap = DistributedDataParallel.__init__
DistributedDataParallel.__init__ = lambda self, module, device_ids, **others: wrap(self, module, **others)
runpy.run_path(str(Path(__file__).parents[3] / "examples/recipes/train_open_clip.py"), run_name="__main__")

"""Prints the name, type and shape of each NumPy file in a folder."""

import sys
from pathlib import Path

import numpy as np

for path in sorted(Path(sys.argv[1]).iterdir()):
    array = np.load(path)
    print(path.name, array.dtype, array.shape, array.tolist() if array.ndim == 1 else "")

"""Prints what `shardctl read --digest` would, as Python's webdataset reads the shards."""

import hashlib
import json
import sys

import webdataset as wds

for sample in wds.WebDataset(sys.argv[1:], shardshuffle=False):
    content = b"".join(sample[field] for field in sorted(sample) if not field.startswith("__"))
    print(json.dumps({"keys": [sample["__key__"]], "sha256": [hashlib.sha256(content).hexdigest()]}))

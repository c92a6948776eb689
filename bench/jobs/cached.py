"""Later epochs of the recipes that begin with a random crop, from the decoded cache."""

import io
import tempfile
from collections.abc import Iterator
from typing import Any

from job import Job, Sample, data_loader, sizes
from PIL import Image

import shardctl


class Timm(Job):
    name = "timm"

    def recipe(self) -> Any:
        import recipes

        return recipes.named(self.name)

    def shardctl(self, _: int) -> Iterator[int]:
        cache = tempfile.mkdtemp(dir=self.folder)
        loader = shardctl.Loader(self.photos, 64, image=self.recipe(), cache=cache, cache_decoded=True)
        for _batch in loader:
            pass
        return sizes(loader, lambda batch: len(batch["image"]))

    def no_cache(self, _: int) -> Iterator[int]:
        return sizes(shardctl.Loader(self.photos, 64, image=self.recipe()), lambda batch: len(batch["image"]))

    def webdataset(self, workers: int) -> Iterator[int]:
        recipe = self.recipe()

        def decode(sample: Sample) -> Any:
            return recipe(Image.open(io.BytesIO(sample["jpg"])).convert("RGB"))

        return sizes(data_loader(self.photos, 64, workers, decode), len)


class OpenClip(Timm):
    name = "open_clip"

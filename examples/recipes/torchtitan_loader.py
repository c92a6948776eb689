"""A data loader for torchtitan 0.4. In a job's configuration, set dataloader=ShardLoader.Config(source=SRC).

SRC is what shardctl.precompute has written with shardctl.hf.Tokenize.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torchtitan.components.data import DatasetBuildContext, TextCollator, TextSequence
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.loss import IGNORE_INDEX

import shardctl


class ShardLoader(BaseDataLoader):  # type: ignore[misc]
    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        source: str
        settings: dict[str, Any] = field(default_factory=dict)
        """Those of shardctl.hf.Loader, such as weights, too_long and cache."""

    def __init__(self, config: Config, *, dp_world_size: int, dp_rank: int, **context: Any) -> None:
        length = context["max_context_length"]
        rows, rest = divmod(context["num_tokens_per_microbatch"], length)
        if rest or config.max_num_documents:
            raise ValueError("a microbatch must be a multiple of the context's length, with no max_num_documents")
        context |= {"read_options": None, "num_mtp_layers": config.num_mtp_layers}
        self._collate = TextCollator.Config().build(context=DatasetBuildContext(**context))
        self._loader = shardctl.hf.Loader(
            config.source, rows, pack=length, tail="pad", rank=dp_rank, world_size=dp_world_size, **config.settings
        )

    def __iter__(self) -> Iterator[Any]:
        while True:
            for batch in self._loader:
                assert isinstance(batch, shardctl.hf.Batch)
                next_labels = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORE_INDEX)
                rows = zip(batch["input_ids"], next_labels, batch["position_ids"], batch.is_padding, strict=True)
                names = "input_ids", "labels", "positions", "padding_mask"
                yield self._collate([TextSequence(**dict(zip(names, row, strict=True))) for row in rows])

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._loader.load_state_dict(state)

    def close(self) -> None:
        self._loader.close()

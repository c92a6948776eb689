"""Token ids as the batches that transformers' models take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _loader, _ranks
from .._options import Location
from .._stages import Map
from ._pictures import picture_fields
from ._rows import IGNORED, Rows
from ._tokenize import IDS, LABELS, tokenizer_of
from ._vision import Vision

_TO_FIND_FIELDS = ("join", "weights", "index", "endpoint", "anonymous", "requester_pays", "cache", "on_error")
_FUNCTIONS = ("stages", "transform", "decoders")


class Batch(dict[str, Any]):
    """A model's keyword arguments.

    Attributes:
        sample_keys: The samples, or with pack= the documents that begin in it.
        is_padding: A NumPy array in the shape of input_ids.
    """

    sample_keys: Sequence[str] = ()
    is_padding: Any = None


class Loader(_loader.Loader):
    """Yields batches for model(**batch), from the input_ids.npy and perhaps labels.npy that Tokenize writes.

    Example:
        loader = shardctl.hf.Loader("chats", 2, processor=tokenizer, pack=4096, too_long="truncate")
        loss = model(**next(iter(loader))).loss

    Args:
        source: As for shardctl.Loader.
        batch_size: The samples, or with pack the rows, that each rank takes in a step.
        processor: The tokenizer or processor, which names the token to pad with, and prepares any pictures.
        pack: Fills rows of so many tokens with documents, which do not attend to each other. Otherwise they are padded.
        tokens_per_second: That of the model's vision_config, which places the frames of videos for Qwen2.5-VL.
        **settings: Those of shardctl.Loader.
    """

    def __init__(
        self,
        source: Location | Sequence[Location],
        batch_size: int = _loader.DEFAULT_BATCH_SIZE,
        *,
        processor: Any = None,
        pack: int | None = None,
        tokens_per_second: float | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(pack, int | None):
            raise ValueError("pack is the number of tokens in a row, such as 4096")
        if settings.get("collate"):
            raise ValueError("collate takes the place of this loader's batches, so use it with shardctl.Loader")
        # The host works out the borders, so that nothing waits for a GPU.
        self._target_device = str(settings.pop("device", "cpu"))
        datasets = _fields_of(source, {name: settings[name] for name in _TO_FIND_FIELDS if name in settings})
        self._vision = Vision(processor) if tokenizer_of(processor) is not processor else None
        wanted = settings.get("fields")
        named = [wanted.split(",") if isinstance(wanted, str) else wanted] if wanted else datasets
        finder = self._vision.media_fields if self._vision else lambda names: {"image": picture_fields(names)}
        usual = ["jpg"] if self._vision else []  # for shards without a manifest
        kinds = {kind for fields in named for kind, found in finder(fields or usual).items() if found}
        self._has_media = bool(kinds)
        if kinds and not self._vision:
            raise ValueError(f"the samples have pictures: pass their processor, or fields=[{IDS!r}] to leave them out")
        # Without a manifest, any sample may have labels.
        has_some = self._has_media or any(not fields or LABELS in fields for fields in datasets)
        has_all = all(fields and fields.get(LABELS) == fields[IDS] for fields in datasets)
        names = [IDS, LABELS] if has_some else [IDS]
        if has_some and not has_all:
            settings["stages"] = [Map(None, LABELS, _labels_or_ids), *settings.get("stages", ())]
        if self._vision and kinds:
            settings |= self._vision.prepare(settings, kinds, bool(pack), tokens_per_second)
        elif not any(settings.get(name) for name in _FUNCTIONS):
            settings.setdefault("fields", names)
        special = [getattr(tokenizer_of(processor), name, None) for name in ("pad_token_id", "eos_token_id")]
        pad_id = settings.pop("pad_value", next((id for id in special if id is not None), 0))
        padding = dict(zip(names, (pad_id, IGNORED), strict=False))
        super().__init__(
            source, batch_size, pack=dict.fromkeys(names, pack) if pack else None, pad_value=padding, **settings
        )

    @property
    def device(self) -> str:
        """Where the tensors go."""
        return _ranks.gpu_of_this_rank() if self._target_device == "cuda" else self._target_device

    def _finished(self, batch: dict[str, Any], valid: int) -> Batch:
        if IDS not in batch:
            raise KeyError(f"the batch has no {IDS}, which a transform must keep")
        ids = np.asarray(batch[IDS]).astype(np.int64)
        labels = np.asarray(batch.get(LABELS, ids)).astype(np.int64)
        if self._settings["pack"]:
            rows = Rows(ids, labels, np.asarray(batch[f"{IDS}.positions"]), np.asarray(batch[f"{IDS}.segments"]) > 0)
            self._rows_and_valid = len(ids), int(np.flatnonzero(rows.is_token[:, 0]).max(initial=-1)) + 1
        else:
            rows = Rows.padded(ids, labels, np.asarray(batch[f"{IDS}.lengths"]), valid)
            self._rows_and_valid = len(rows.ids), valid
        arguments = self._arguments(rows, batch)
        is_padding = ~rows.is_token
        if not self._settings["pack"]:
            is_padding[valid:] = True
        if arguments["labels"].max(initial=IGNORED) == IGNORED:  # the mean of no losses would be NaN
            arguments["num_items_in_batch"] = 1
        arrays, device = self._any_reader().arrays, self.device
        result = Batch({name: arrays.adopt(value) for name, value in arguments.items()})
        if device != "cpu":
            result.update(
                {name: value.to(device, non_blocking=True) for name, value in result.items() if hasattr(value, "to")}
            )
        result.sample_keys, result.is_padding = batch["__key__"][:valid], is_padding
        return result

    def _arguments(self, rows: Rows, batch: dict[str, Any]) -> dict[str, Any]:
        media = self._vision.arguments(batch, rows) if self._vision and self._has_media else {}
        arguments = rows.packed_arguments() if rows.is_packed else rows.padded_arguments()
        if self._vision and self._vision.is_qwen:
            arguments["position_ids"] = rows.rotary_positions()
        return arguments | media


def _fields_of(source: Location | Sequence[Location], settings: Mapping[str, Any]) -> list[dict[str, int] | None]:
    """How many samples have each field, in each dataset that has a manifest."""
    with _loader.Loader(source, world_size=1, arrays="numpy", **settings) as probe:
        datasets = probe._any_reader().fields
    for fields in datasets:
        if fields and IDS not in fields:
            raise ValueError(
                f"the samples have no {IDS} (their fields are {', '.join(fields)}): shardctl.precompute with "
                "shardctl.hf.Tokenize writes it"
            )
    return datasets


def _labels_or_ids(sample: Mapping[str, Any], _: object) -> Any:
    return np.asarray(sample.get(LABELS, sample[IDS]), np.int32)

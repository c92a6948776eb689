"""Token ids as the batches that transformers' models take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _loader, _ranks
from .._options import Location
from .._stages import Map
from ._tokenize import IDS, IGNORED, LABELS, tokenizer_of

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
        processor: The tokenizer or processor, which names the token to pad with.
        pack: Fills rows of so many tokens with documents, which do not attend to each other. Otherwise they are padded.
        **settings: Those of shardctl.Loader.
    """

    def __init__(
        self,
        source: Location | Sequence[Location],
        batch_size: int = _loader.DEFAULT_BATCH_SIZE,
        *,
        processor: Any = None,
        pack: int | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(pack, int | None):
            raise ValueError("pack is the number of tokens in a row, such as 4096")
        if settings.get("collate"):
            raise ValueError("collate takes the place of this loader's batches, so use it with shardctl.Loader")
        self._target_device = str(
            settings.pop("device", "cpu")
        )  # the host works out the borders, so nothing waits for a GPU
        has_some, has_all = _has_labels(source, {name: settings[name] for name in _TO_FIND_FIELDS if name in settings})
        names = [IDS, LABELS] if has_some else [IDS]
        if has_some and not has_all:
            settings["stages"] = [Map(None, LABELS, _labels_or_ids), *settings.get("stages", ())]
        if not any(settings.get(name) for name in _FUNCTIONS):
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
            segments = np.asarray(batch[f"{IDS}.segments"])
            arguments = _packed(ids, labels, np.asarray(batch[f"{IDS}.positions"]), segments)
            is_padding = segments == 0
            self._rows_and_valid = len(ids), int(np.flatnonzero(segments[:, 0]).max(initial=-1)) + 1
        else:
            arguments = _padded(ids, labels, np.asarray(batch[f"{IDS}.lengths"]), valid)
            is_padding = arguments["attention_mask"] == 0
            is_padding[valid:] = True
            self._rows_and_valid = len(ids), valid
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


def _has_labels(source: Location | Sequence[Location], settings: Mapping[str, Any]) -> tuple[bool, bool]:
    """Whether some samples have labels, and whether all do."""
    with _loader.Loader(source, world_size=1, arrays="numpy", **settings) as probe:
        datasets = probe._any_reader().fields
    for fields in datasets:
        if fields and IDS not in fields:
            raise ValueError(
                f"the samples have no {IDS} (their fields are {', '.join(fields)}): shardctl.precompute with "
                "shardctl.hf.Tokenize writes it"
            )
    has_some = any(not fields or LABELS in fields for fields in datasets)  # without a manifest, any sample may
    return has_some, all(fields and fields.get(LABELS) == fields[IDS] for fields in datasets)


def _labels_or_ids(sample: Mapping[str, Any], _: object) -> Any:
    return np.asarray(sample.get(LABELS, sample[IDS]), np.int32)


def _padded(ids: Any, labels: Any, lengths: Any, valid: int) -> dict[str, Any]:
    if ids.size == 0:  # which no model takes
        ids, labels, lengths, valid = np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64), np.ones(1), 0
    is_token = np.arange(ids.shape[1]) < lengths[:, None]
    labels[~is_token] = labels[valid:] = IGNORED
    is_token[:, 0] = True  # a row that attends to nothing gives NaN
    return {"input_ids": ids, "attention_mask": is_token.astype(np.int64), "labels": labels}


def _packed(ids: Any, labels: Any, positions: Any, segments: Any) -> dict[str, Any]:
    """A row's padding counts as one more document. Models find the borders only with no mask and no cache."""
    for row in np.flatnonzero(segments[:, -1] == 0):
        used = np.count_nonzero(segments[row])
        positions[row, used:], labels[row, used:] = np.arange(ids.shape[1] - used), IGNORED
    starts = np.flatnonzero(positions.ravel() == 0)
    labels.ravel()[starts] = IGNORED  # or the last token of a document would learn the first of the next
    borders = np.append(starts, ids.size).astype(np.int32)
    lengths = np.diff(borders)
    return {
        "input_ids": ids,
        "position_ids": positions,
        "labels": labels,
        "seq_idx": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths).reshape(ids.shape),
        **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], borders),
        **dict.fromkeys(["max_length_q", "max_length_k"], int(lengths.max())),
        "use_cache": False,
    }

"""Makes accelerator.prepare(loader) work.

Accelerate passes over all but DataLoaders, and wraps those in a class that splits their batches among the ranks
again. So a Loader shows itself to Accelerate, and to nobody else, as a DataLoader that has been prepared already.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

from . import _callers
from ._native import Error
from ._ranks import Place

_MODULE = "accelerate.accelerator"


class Preparable:
    """The part of Loader that Accelerate looks at."""

    use_stateful_dataloader = True  # so that save_state and load_state include the position
    end_of_dataloader = False  # ends an accumulation of gradients
    remainder = 0  # our gather_for_metrics removes the padding itself

    _accelerator: Any = None
    _accelerators_place: Place | None = None
    _has_told_own_length = False  # before prepare
    _is_restored = False  # by load_state_dict, and not iterated since
    _rows_and_valid = (0, 0)  # of the batch that the loop holds

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        if sys._getframe(1).f_globals.get("__name__") == _MODULE:
            return sys.modules["torch.utils.data"].DataLoader
        return type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate's question is the only sign that prepare gives."""
        for accelerator, method in _callers.methods_of(_MODULE):
            if method == "prepare_data_loader" and accelerator is not self._accelerator:
                self._prepare(accelerator)
        return self._accelerator is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    def _prepare(self, accelerator: Any) -> None:
        if accelerator.split_batches:
            raise ValueError("a Loader's batch_size is that of one rank: divide it, and leave split_batches off")
        is_first = self._accelerator is None  # a prepared DataLoader has the length of one rank too
        self._accelerator, self._accelerators_place = accelerator, place_under(accelerator)
        has_told = self._join(accelerator.even_batches and self._accelerators_place.world_size > 1)
        self._has_told_own_length |= has_told and is_first
        accelerator.gather_for_metrics = functools.partial(_gather_for_metrics, accelerator)
        accelerator.skip_first_batches = functools.partial(_skip_first_batches, accelerator)

    def _join(self, even_batches: bool) -> bool:
        """Returns whether len has given the steps of one rank among several."""
        raise NotImplementedError

    def _check_schedulers(self) -> None:
        """Accelerate steps a scheduler once for each process, as an unprepared DataLoader has the steps of all."""
        schedulers = self._accelerator._schedulers
        if self._has_told_own_length and any(getattr(each, "step_with_optimizer", False) for each in schedulers):
            raise Error(
                "len(loader) was read before accelerator.prepare, and unlike a DataLoader's it was already that of one "
                f"rank, so a scheduler sized by it would end {self._accelerator.num_processes} times too soon. Prepare "
                "the loader before you read its length, and give the scheduler "
                "epochs * len(loader) * accelerator.num_processes steps (divided by those of gradient accumulation)"
            )

    @contextlib.contextmanager
    def _as_active_dataloader(self) -> Iterator[None]:
        self.end_of_dataloader = False
        with contextlib.ExitStack() as stack:
            if self._accelerator:
                self._check_schedulers()
                self._accelerators_place = place_under(self._accelerator)  # DeepSpeed's mesh comes with the model
                self._accelerator.gradient_state._add_dataloader(self)
                stack.callback(self._accelerator.gradient_state._remove_dataloader, self)
            yield

    def _for_accelerator(self, batch: dict[str, Any]) -> Any:
        accelerator = self._accelerator
        if not accelerator.device_placement or accelerator.device.type == "cpu":
            return batch
        batch.update(
            sys.modules["accelerate.utils"].send_to_device(batch, accelerator.device, accelerator.non_blocking)
        )
        return batch


def place_under(accelerator: Any) -> Place:
    """Ranks that share one copy of the model lie next to each other, and take the same batches."""
    mesh = accelerator._prepare_device_mesh() if hasattr(accelerator, "_prepare_device_mesh") else None
    sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)
    return Place(accelerator.process_index // sharing, accelerator.num_processes // sharing)


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    """Accelerate's own can only cut rows off the end of an epoch. Padding may be in any batch, on any rank."""
    loader = accelerator.gradient_state.active_dataloader
    if not isinstance(loader, Preparable):
        return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
    return gather_valid(accelerator, loader, input_data, use_gather_object)


def gather_valid(accelerator: Any, loader: Preparable, input_data: Any, use_gather_object: bool = False) -> Any:
    """Gathers from all ranks the rows that belong to samples of the loader's latest batch."""
    torch, utils = sys.modules["torch"], sys.modules["accelerate.utils"]
    rows, valid = loader._rows_and_valid

    def without_padding(values: Any) -> Any:
        return values[:valid] if len(values) == rows else values

    def gather(tensor: Any) -> Any:
        if tensor.ndim == 0:
            return accelerator.gather(tensor)
        counts = accelerator.gather(torch.tensor([len(without_padding(tensor))], device=tensor.device)).tolist()
        parts = accelerator.gather(accelerator.pad_across_processes(tensor)).tensor_split(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    others: list[Any] = []
    utils.recursively_apply(others.append, input_data, test_type=lambda value: not torch.is_tensor(value))
    # An empty list does not show what it would hold, and all ranks must choose alike.
    is_objects = torch.tensor([int(use_gather_object or bool(others))], device=accelerator.device)
    if accelerator.gather(is_objects).any():
        return utils.gather_object(without_padding(input_data))
    return utils.recursively_apply(gather, input_data)


def _skip_first_batches(accelerator: Any, dataloader: Any, num_batches: int = 0) -> Any:
    if not isinstance(dataloader, Preparable):
        return type(accelerator).skip_first_batches(accelerator, dataloader, num_batches)
    if num_batches and not dataloader._is_restored:
        raise Error(
            "a Loader resumes from its saved position: call accelerator.load_state after prepare, and skip none"
        )
    return dataloader  # it is past those batches already


def refuse_new_dataloader() -> None:
    """Is called for a Loader's sampler, from which the module's own skip_first_batches would build a DataLoader."""
    if any(function == "skip_first_batches" for _, function in _callers.methods_of("accelerate.data_loader")):
        raise Error(
            "accelerate.skip_first_batches takes only a DataLoader: call the accelerator's method of that name. A "
            "Loader resumes from its saved position, which accelerator.load_state or load_state_dict restores. In a "
            "Hugging Face Trainer, shardctl.hf.TrainerMixin does that"
        )


def refuse_second_split(place: Place | None) -> None:
    """Is called by a Dataset, of whose samples a prepared DataLoader would keep only one rank's share."""
    splitters = ("DataLoaderDispatcher", "IterableDatasetShard")
    is_prepared = any(type(owner).__name__ in splitters for owner, _ in _callers.methods_of("accelerate.data_loader"))
    if is_prepared and place and place.world_size > 1:
        raise Error(
            "shardctl.Dataset and accelerator.prepare would both split the samples among the ranks, which loses most: "
            "leave this DataLoader out of prepare, or prepare a shardctl.Loader in its place"
        )

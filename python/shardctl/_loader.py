"""The loader that takes a DataLoader's place."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

from . import _callers, _native, _ranks, _state
from ._accelerate import Preparable, refuse_new_dataloader
from ._agreement import Agreement
from ._batch import Batch, Sample, UsualKeys
from ._native import Error
from ._options import Location, Size, check_kinds
from ._pictures import Image, Pictures, Recipe
from ._ranks import Place
from ._reader import Position, Reader
from ._stages import Stage


class _Default(int):
    """A number that the caller did not give."""


DEFAULT_BATCH_SIZE = _Default(64)


class Loader(Preparable):
    """Yields one rank's batches as dicts, an epoch for each iteration.

    It runs on threads outside the GIL, and only your own functions need worker processes. Use it from one thread at a
    time.

    Example:
        loader = shardctl.Loader("s3://bucket/train", 256, image="random-resized-crop=224,flip,normalize")
        for epoch in range(10):
            for batch in loader:
                images, labels = batch["image"], batch["cls"]

    Args:
        source: A folder, an s3://, gs://, az://, hf:// or http(s):// URL, a shard, a pattern, or a list of these.
            Parquet and JSON Lines files count as shards.
        batch_size: The samples that each rank takes in a step.
        batch_budget: Such as {"seconds": 300}, in place of batch_size: batches of like lengths, padded to at most that.
        pack: Such as {"npy": 4096}: fills rows of that many tokens with the field's documents. batch_size counts rows.
            Several fields lie side by side, and the first has ".positions" and ".segments".
        too_long: What becomes of a document longer than a row. One field is split by default; several need this.
        batch_by: A column that has one value in each batch, such as "source" or "latent.npy.shape".
        balance: Such as "cls" or "cls:power=0.5": repeats the column's rare values, and thins the common ones.
        seed: Decides the order and the augmentation.
        shuffle: False reads in stored order.
        tail: An epoch's last samples are shared out among the ranks, left out, or padded to whole batches.
        padding: A filtered or skipped sample gives way to one of a later step, marked in "__padding__", or is dropped.
        pad_value: What short arrays are padded with: a dict with a number for each tensor, or one for all but sound.
        rank: This process's number. By default it comes from torch.distributed or JAX, or else from torchrun or Slurm.
        world_size: The number of ranks, which is found likewise.
        group: The process group, or the device mesh's dimension, whose ranks take different batches.
        lanes: The places in the data that all ranks together read at once. The default is 64, or fewer for
            large row groups of Parquet.
        window: How far samples are shuffled within a lane, in blocks of about 4 MiB. The default is 1.
        redeal: Gives each rank other data in each epoch, at the price of fetching it.
        repeats: Delivers each sample so many times in an epoch, each time with its own augmentation.
        weights: Mixes the sources in these proportions, in place of joining them. With pack they count tokens.
        keep_keys: Reads only the samples with these keys.
        drop_keys: Leaves out the samples with these keys.
        where: Reads only the samples whose columns pass a test, such as "width >= 512".
        split: Reads one side of a random split.
        val_share: The share of the samples that are on the side "val".
        split_seed: Decides the split, which seed does not change.
        split_by: By default a sample's key decides its side, which stays when the dataset grows or is repacked.
            "position" gives exact shares instead.
        join: Other datasets, whose fields are added to each sample by its key.
        fields: The fields to deliver, which each sample must have. By default it is all that it has.
        image: The steps that decode each picture into the tensor "image", such as "resize=256,center-crop=224".
            A transform of torchvision, timm or open_clip is turned into steps; any other function runs in processes.
            So is an image processor of transformers, whose keys the batch then has.
            A dict makes a tensor of each name from one decode. A list in it gives that tensor a first axis of views.
        geometry: Adds "image.geometry" and "image.matrix", which say where in the picture the pixels came from.
        mask: A field that follows the picture's crops and flips into the tensor "mask".
        audio: The steps that decode each sound into the tensor "audio", such as "mono,resample=16000,log-mel=80".
            Whisper's feature extractor, alone or in a tuple among steps, becomes steps and adds "input_features".
        noise: The dataset of sounds that the audio step add-noise draws from.
        video: The steps that decode a clip into the tensor "video", of shape NTCHW, such as "clip=16,center-crop=224",
            or the first of them and a transform of torchvision, as in ("clip=16", transform).
        dtype: That of pictures: uint8, float32, float16 or bfloat16. The default is uint8, or float32 with normalize.
        channels_first: Lays pictures out as NCHW in memory too, which is the default where image has a transform.
            Otherwise they have that shape and are channels-last.
        mean: What the step normalize subtracts. The default is ImageNet's.
        std: What the step normalize divides by. The default is ImageNet's.
        decode: False leaves fields as bytes, in place of parsing them by their extension.
        decoders: Your own functions that parse fields, by extension.
        stages: Your own Map, Filter and Deterministic functions, which run on each sample.
        collate: Makes a dict of arrays or lists out of a batch's samples, in place of the usual stacking.
        transform: Changes each finished sample, as a dict.
        processes: False runs your functions on threads of this process, for a debugger or a function that uses the GPU.
        arrays: The kind of tensors. The default is torch's where it is installed.
        device: Where tensors go: "cpu", "cuda:N", or "cuda" for torch's current device.
        decode_on: With "gpu", pictures are decoded by nvJPEG and their steps run on the device.
        gpu_decode_memory: The device memory that decoding on the GPU works in. The default is 1 GiB.
        on_error: With "skip", a bad sample becomes padding and the run goes on.
        max_bad_share: The share of bad samples past which even a run that skips them fails.
        cache: A folder for downloaded shards, or False for none. The default is in the user's cache folder.
        cache_size: The most that the cache may hold, such as "500GB".
        cache_shared: Lets other users of the machine share the cache.
        cache_decoded: Keeps the results of the image steps before the first random one, and of Deterministic stages.
            Where the very first step is random, it keeps whole decoded pictures.
        decoded_memory: Keeps those results in so much memory, and not on the disk.
        memory: The limit on the loader's buffers.
        workers: The threads that decode, and the processes that run your functions. By default it follows the cores.
        connections: The requests under way at once. By default it is tuned while running.
        read_ahead: The bytes fetched ahead of need. By default it is tuned while running.
        epochs: How many epochs the run has. It only keeps the loader from prefetching past the last.
        epoch_steps: Gives epochs so many steps, whatever the size of the dataset.
        index: Where `shardctl index --out` put the dataset's index.
        endpoint: The URL of an S3-compatible service.
        anonymous: Sends requests without credentials, for public buckets.
        requester_pays: Agrees to be billed for the requests, which some buckets demand.
        trace: A file to write a timeline to, which Perfetto opens.
        metrics: A HOST:PORT at which to serve Prometheus metrics.
    """

    batch_sampler = None  # Lightning reads it wherever there is a sampler
    _yields_samples = False  # as a Dataset's loader does

    def __init__(
        self,
        source: Location | Sequence[Location],
        batch_size: int = DEFAULT_BATCH_SIZE,
        *,
        batch_budget: Mapping[str, float] | None = None,
        pack: Mapping[str, int] | None = None,
        too_long: Literal["split", "truncate", "drop"] | None = None,
        batch_by: str | None = None,
        balance: str | None = None,
        seed: int = 0,
        shuffle: bool = True,
        tail: Literal["keep", "drop", "pad"] = "keep",
        padding: Literal["fill", "drop"] = "fill",
        pad_value: float | Mapping[str, float] = 0,
        rank: int | None = None,
        world_size: int | None = None,
        group: object = None,
        lanes: int | None = None,
        window: int | None = None,
        redeal: bool = False,
        repeats: int = 1,
        weights: Sequence[float] | None = None,
        keep_keys: Iterable[str] | None = None,
        drop_keys: Iterable[str] | None = None,
        where: str | None = None,
        split: Literal["train", "val"] | None = None,
        val_share: float = 0.1,
        split_seed: int = 0,
        split_by: Literal["key", "position"] | None = None,
        join: Location | Sequence[Location] | None = None,
        fields: Sequence[str] | str | None = None,
        image: Image | None = None,
        geometry: bool = False,
        mask: str | None = None,
        audio: Any = None,
        noise: Location | None = None,
        video: str | Sequence[Recipe] | None = None,
        dtype: object = None,
        channels_first: bool | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        decode: bool = True,
        decoders: Mapping[str, Callable[[bytes], Any]] | None = None,
        stages: Sequence[Stage] = (),
        collate: Callable[[list[Sample]], Mapping[str, Any]] | None = None,
        transform: Callable[[Sample], Sample] | None = None,
        processes: bool = True,
        arrays: Literal["torch", "numpy"] | None = None,
        device: object = "cpu",
        decode_on: Literal["cpu", "gpu"] = "cpu",
        gpu_decode_memory: Size | None = None,
        on_error: Literal["fail", "skip"] = "fail",
        max_bad_share: float = 0.1,
        cache: Location | Literal[False] | None = None,
        cache_size: Size | None = None,
        cache_shared: bool = False,
        cache_decoded: bool = False,
        decoded_memory: Size | None = None,
        memory: Size | None = None,
        workers: int | None = None,
        connections: int | None = None,
        read_ahead: Size | None = None,
        epochs: int | None = None,
        epoch_steps: int | None = None,
        index: Location | None = None,
        endpoint: str | None = None,
        anonymous: bool = False,
        requester_pays: bool = False,
        trace: Location | None = None,
        metrics: str | None = None,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name != "self"}
        settings = checked_settings(settings)
        self._given_place = _ranks.given(rank, world_size, group)
        self._agreement = None if self._yields_samples else Agreement(group)  # a Dataset has its own
        self._start(settings)
        if not self._yields_samples:  # a Dataset opens many loaders, and warns by itself
            Pictures(settings).warn_of_python()

        # Opening now reports a bad setting or source at once, though the job and the GPU may not be set up yet.
        try:
            place = self._place()
        except Error:
            place = _ranks.ALONE
        cuda = sys.modules.get("torch.cuda")
        is_gpu_unknown = str(device) == "cuda" and cuda and cuda.is_available() and not cuda.is_initialized()
        self._open(place, "cpu" if is_gpu_unknown and arrays != "numpy" else self._device())

    def _start(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self.batch_size = None if settings["batch_budget"] else int(settings["batch_size"])
        self._reader: Reader | None = None
        self._is_closed = False
        self._usual_keys = UsualKeys(checks_kinds=bool(settings["transform"] or settings["collate"]))
        self._told_length: int | None = None

        # The position counts what the loop was given. The reader's can be further on, after Ctrl-C.
        self._position: Position = {"epoch": 0, "state": None}
        self._unfinished_epoch: int | None = None  # that of an iteration that has begun and not ended
        self._repeats_epoch = False  # set_epoch has named the unfinished epoch
        self._restored_last_batch_of: int | None = None  # the state was saved inside the loop, at this epoch's end
        self._next_iteration_is_empty = False
        self._consumer_reads_ahead = False  # by one batch, which the position then leaves out
        self._moves = 0  # a loop that sees this change can no longer go on

    # The rank and the device.

    def _place(self) -> Place:
        return self._given_place or self._accelerators_place or _ranks.in_job() or _ranks.in_environment()

    def _device(self) -> str:
        device: str = self._settings["device"]
        return _ranks.gpu_of_this_rank() if device == "cuda" else device

    def _open(self, place: Place, device: str) -> Reader:
        if self._reader:
            self._reader.close()
        self._reader = None
        self._reader = reader = Reader(self._settings, place, device, self._yields_samples)
        if self._unfinished_epoch is not None:
            self._moves += 1
        elif not self._is_restored:
            self._position = reader.move(epoch=self._position["epoch"])
        if self._told_length is not None and self._told_length != reader.steps:
            _native.log.warning(
                f"len(loader) was {self._told_length} and is now {reader.steps}, as this has become rank {place.rank} "
                f"of {place.world_size}: work out schedules once the process group exists"
            )
            self._told_length = None
        if self._agreement:
            self._agreement.compare(place, reader.order)
        return reader

    def _current_reader(self, needs_device: bool = False) -> Reader:
        """The reader for the rank that this process has now."""
        if self._is_closed:
            raise Error("the loader is closed")
        reader, place = self._reader, self._place()
        device = reader.asked_device if reader and not needs_device else self._device()
        if reader and reader.place == place and device in (reader.asked_device, reader.device):
            return self._open(place, device) if needs_device and reader.has_lost_a_worker else reader
        return self._open(place, device)

    def _any_reader(self) -> Reader:
        return self._reader or self._current_reader()

    def _join(self, even_batches: bool) -> bool:
        told_length, self._told_length = self._told_length, None
        settings, place = self._settings, self._place()
        if even_batches and settings["tail"] == "keep" and settings["padding"] != "drop" and self.batch_size:
            settings["tail"] = "pad"
            self._open(place, self._any_reader().asked_device)
        return place.world_size > 1 and told_length is not None and told_length == self._current_reader().steps

    def _check_agreement(self) -> None:
        if self._agreement:
            reader = self._any_reader() if self._is_closed else self._current_reader()
            self._agreement.check(reader.place, reader.order)

    @property
    def device(self) -> str:
        """Where the tensors go: "cpu" or "cuda:N"."""
        return (self._any_reader() if self._is_closed else self._current_reader(needs_device=True)).device

    # The dataset. Training scripts assign to these, as open_clip's does to num_samples.

    @functools.cached_property
    def classes(self) -> list[str] | None:
        """The names that "cls" counts through, where the dataset was packed with them."""
        return self._any_reader().classes

    @functools.cached_property
    def num_samples(self) -> int | None:
        """The samples of all ranks together, or None for shards without an index."""
        return self._any_reader().num_samples

    @functools.cached_property
    def dataset(self) -> "_SampleCount":
        """Serves len(loader.dataset), as with a DataLoader."""
        return _SampleCount(self.num_samples)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank and in every epoch."""
        reader = self._any_reader() if self._is_closed else self._current_reader()
        self._told_length = reader.steps
        return known_length(reader.steps)

    def stats(self) -> dict[str, Any]:
        """Figures of the latest epoch so far, under the names that `shardctl read --json` prints."""
        return self._any_reader().stats()

    # The position.

    @property
    def epoch(self) -> int:
        """The epoch that is being iterated, or else the one that the next iteration is of."""
        if self._unfinished_epoch is not None:
            return self._unfinished_epoch
        return int(self._position["epoch"]) - self._next_iteration_is_empty

    @property
    def sampler(self) -> "Loader":
        """The loader itself, since Lightning and many training loops call sampler.set_epoch."""
        refuse_new_dataloader()
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A position that was loaded within that epoch is kept."""
        if epoch < 0:
            raise ValueError("the epoch cannot be negative")
        if epoch == self._unfinished_epoch:  # the loop may yet go on: Lightning takes a batch before it calls this
            self._repeats_epoch = True
        elif epoch == self._restored_last_batch_of:
            self._next_iteration_is_empty = True
        elif epoch != self.epoch:
            self._begin(epoch)

    def _begin(self, epoch: int) -> None:
        reader = self._current_reader()
        has_just_ended_the_last = self._position["epoch"] == epoch and self.epoch == epoch - 1
        if has_just_ended_the_last and reader.position == self._position:  # moving would drop what is prefetched
            self._moved_to(self._position)
        else:
            self._moved_to(reader.move(epoch=epoch))

    def _moved_to(self, position: Position) -> None:
        self._position, self._moves = position, self._moves + 1
        self._unfinished_epoch = self._restored_last_batch_of = None
        self._repeats_epoch = self._next_iteration_is_empty = self._is_restored = False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the loop was given. It is the same on every rank."""
        reader = self._any_reader()  # a copy has no state until it has opened the source
        if self._repeats_epoch and not self._consumer_reads_ahead:
            self._begin(self.epoch)
        return _state.from_go(
            self._position["state"], reader.state_keys, loop_is_open=self.epoch < self._position["epoch"]
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Has the next iteration go on from a saved position. With an index, any batch size and world size will do."""
        reader = self._current_reader()
        samples = reader.num_samples
        self._moved_to(reader.move(state=_state.for_go(state)))
        if reader.num_samples != samples:
            for name in ("num_samples", "dataset"):
                vars(self).pop(name, None)
        self._is_restored = True
        if state.get("loop_is_open"):
            # A loop that resumes in the saved epoch must not get the next one under the old one's number. Scripts for
            # Accelerate resume in the next, unless they say otherwise with set_epoch.
            self._restored_last_batch_of = self._position["epoch"] - 1
            self._next_iteration_is_empty = self._accelerator is None

    # Iterating.

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields an epoch. Leaving the loop early gives the rest of it up, as with a DataLoader."""
        with self._as_active_dataloader():
            self._check_agreement()
            if self._agreement:
                self._agreement.note_beginning()
            for batch, reader in self._iterate():
                padding = reader.arrays.padding(len(batch.keys), batch.valid)
                result = {**batch.values, "__key__": batch.keys, "__padding__": padding}
                result = self._finished(result, batch.valid)
                self.end_of_dataloader = batch.position["epoch"] > self.epoch
                yield self._for_accelerator(result) if self._accelerator else result
            self._check_agreement()  # the first rank to arrive may not have known
            if self._agreement:
                self._agreement.warn_if_alone()

    def __getitems__(self, _: object) -> NoReturn:
        """Is what a DataLoader calls, when this is given to it as a dataset."""
        raise TypeError(
            "a Loader takes the place of a DataLoader, and cannot be its dataset. In a Hugging Face Trainer, use "
            "shardctl.hf.Loader, and class Trainer(shardctl.hf.TrainerMixin, transformers.Trainer)"
        )

    def _finished(self, batch: dict[str, Any], valid: int) -> dict[str, Any]:
        self._rows_and_valid = len(batch["__key__"]), valid
        return batch

    def _iterate(self) -> Iterator[tuple[Batch, Reader]]:
        """Keeps the position while it yields the next epoch."""
        reader = self._current_reader(needs_device=True)
        self._settings["device"] = reader.device  # torch's current device is each thread's own, so ask only once
        if self._unfinished_epoch is not None:
            self._begin(self._unfinished_epoch + (not self._repeats_epoch))
        trainers_epoch = None if reader.has_length else _callers.epoch_that_lightning_reads_ahead()
        self._consumer_reads_ahead = trainers_epoch is not None
        if trainers_epoch is not None and (trainers_epoch > self.epoch or self._next_iteration_is_empty):
            self._begin(max(trainers_epoch, self._position["epoch"]))
        is_empty = self._next_iteration_is_empty
        self._moved_to(self._position)
        if is_empty:
            return
        latest, moves = self._position, self._moves
        self._unfinished_epoch = epoch = self.epoch
        batches = reader.epoch_from(latest)
        for batch in batches if self._yields_samples else self._usual_keys.complete(batches, reader.arrays):
            self._position, latest = latest if self._consumer_reads_ahead else batch.position, batch.position
            yield batch, reader
            if self._moves != moves:
                raise Error("the loader was moved, or iterated again, in the middle of this loop")
            self._repeats_epoch = False
        # The position is still in this epoch if all that was left of it is a tail that is dropped.
        self._position = latest if latest["epoch"] > epoch else reader.move(epoch=epoch + 1)
        if not self._consumer_reads_ahead:  # or else it has yet to train on the last batch
            self._unfinished_epoch = None

    # Closing and copying.

    def close(self) -> None:
        """Stops the loader. Tensors that are still held stay valid."""
        self._is_closed = True
        if self._reader:
            self._reader.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same settings and position. It opens the source when it is first used, as its own rank."""
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start(dict(state["_settings"]))
        vars(self).update(state, _settings=self._settings)


_NOT_COPIED = ("_reader", "_usual_keys", "_accelerator", "_is_closed")
_native.ARGUMENTS.update(inspect.signature(Loader).parameters)


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Takes all of Loader's arguments. A reader may be opened again, so no iterator is left that one would use up."""
    source, join, on_error = settings["source"], settings["join"], settings["on_error"]
    if on_error not in ("fail", "skip"):
        raise ValueError(f"on_error is {on_error!r}, and must be 'fail' or 'skip'")
    if min(settings[name] for name in ("batch_size", "repeats", "val_share", "max_bad_share")) <= 0:
        raise ValueError("batch_size, repeats, val_share and max_bad_share must be above 0")
    check_kinds(settings)
    if settings["batch_budget"] and not isinstance(settings["batch_size"], _Default):
        raise ValueError("batch_budget takes the place of batch_size, so give one of them")
    if isinstance(settings["keep_keys"], str) or isinstance(settings["drop_keys"], str):
        raise ValueError("keep_keys and drop_keys take lists of keys, and not one string")
    sources = [source] if isinstance(source, str | os.PathLike) else source
    settings |= {"source": "::".join(map(os.fspath, sources)), "device": str(settings["device"]), "group": None}
    settings["join"] = [join] if isinstance(join, str | os.PathLike) else join
    for name in ("keep_keys", "drop_keys", "join", "stages"):
        settings[name] = None if settings[name] is None else list(settings[name])
    return settings


def known_length(length: int | None) -> int:
    if length is None:
        raise TypeError("the length is unknown: the shards have no index (run shardctl index)")
    return length


class _SampleCount:
    def __init__(self, samples: int | None) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return known_length(self._samples)

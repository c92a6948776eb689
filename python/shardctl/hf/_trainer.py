"""Lets the trainers of transformers and TRL take a Loader as their dataset."""

import functools
import importlib
import inspect
import json
import math
from pathlib import Path
from typing import Any

from .. import _loader
from .._accelerate import gather_valid, place_under
from ._loader import Batch, Loader
from ._packing import check_documents_stay_apart
from ._rows import IGNORED

_STATE_FILE = "shardctl_state.json"

_Trainer: Any = object  # for the type checker, which cannot know the other base


class TrainerMixin(_Trainer):  # type: ignore[misc]
    """Goes before Trainer or SFTTrainer among a class's bases. Each checkpoint then holds the loader's position.

    The loader's own batch size and seed hold, and not those of the trainer's arguments.

    Example:
        class Trainer(shardctl.hf.TrainerMixin, trl.SFTTrainer): ...

        Trainer(model, args=args, train_dataset=loader, eval_dataset=val).train(resume_from_checkpoint=True)
    """

    _resumed_at: tuple[int, int, int] | None = None  # the updates so far, the epoch, and the batches that it has left
    _has_unloaded_weights: bool | None = None  # None unless a checkpoint is being loaded
    _eval_sums: list[Any] | None = None  # of losses and of labels, while a Loader is evaluated
    _is_packing_checked = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(super(), "get_resumed_dataloader"):
            raise TypeError("TrainerMixin needs a Trainer after it among the bases, from a recent transformers 5")
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        loader = given.arguments.get("train_dataset")
        if isinstance(loader, _loader.Loader) and hasattr(super(), "_prepare_dataset"):
            # TRL takes only a dataset of its own kind, and looks at its first row.
            row: dict[str, Any] = {"input_ids": [0], "labels": [0]}
            if getattr(given.arguments.get("args"), "assistant_only_loss", False):
                row["messages"] = [{"role": "user", "content": ""}]
            given.arguments["train_dataset"] = self._stand_in = importlib.import_module("datasets").Dataset.from_list(
                [row]
            )
        super().__init__(*given.args, **given.kwargs)
        if isinstance(loader, _loader.Loader):
            self.train_dataset = self._placed(loader)

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, _loader.Loader) or dataset is getattr(self, "_stand_in", None):
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def _placed(self, loader: Any) -> Loader:
        if not isinstance(loader, Loader):
            raise TypeError("a Trainer needs a shardctl.hf.Loader, whose batches keep padding out of the loss")
        if self.args.n_gpu > 1:
            raise ValueError("DataParallel would cut batches apart: start one process for each GPU, with torchrun")
        loader._accelerators_place = place_under(self.accelerator)
        return loader

    def get_train_dataloader(self) -> Any:
        is_ours = isinstance(self.train_dataset, Loader)
        return self._placed(self.train_dataset) if is_ours else super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        chosen = self.eval_dataset if eval_dataset is None else eval_dataset
        chosen = self.eval_dataset[chosen] if isinstance(chosen, str) else chosen
        return self._placed(chosen) if isinstance(chosen, _loader.Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, _loader.Loader):
            return super().get_test_dataloader(test_dataset)
        if any(test_dataset._settings[name] for name in ("shuffle", "pack", "batch_budget", "batch_by")):
            raise ValueError("predictions come in the samples' order only with shuffle=False and a plain batch_size")
        return self._placed(test_dataset)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_packing(model, inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_packing(model, inputs)
        return super().prediction_step(model, inputs, *args, **kwargs)

    def _check_packing(self, model: Any, inputs: Any) -> None:
        """Waits for the first packed batch, since only then is a sharded model ready to be called."""
        if self._is_packing_checked or not (isinstance(inputs, Batch) and "seq_idx" in inputs):
            return
        config = getattr(self.accelerator.unwrap_model(model), "config", None)
        if hasattr(config, "get_text_config"):  # a model from elsewhere may not be callable without labels
            check_documents_stay_apart(model, config, inputs["position_ids"].to(self.args.device))
        self._is_packing_checked = True

    # Checkpoints.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Is a checkpoint's first step, so no checkpoint is complete without the position."""
        super().save_model(output_dir, _internal_call)
        if output_dir and _internal_call and self.args.should_save and isinstance(self.train_dataset, Loader):
            # The trainer never asks for the end of an epoch, and resumes in the next.
            state = {**self.train_dataset.state_dict(), "loop_is_open": False}
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            Path(output_dir, _STATE_FILE).write_text(json.dumps(state))

    def _inner_training_loop(self, *args: Any, resume_from_checkpoint: str | None = None, **kwargs: Any) -> Any:
        self._resumed_at = None
        if resume_from_checkpoint and isinstance(self.train_dataset, Loader) and not self.args.ignore_data_skip:
            self._restore(self.get_train_dataloader(), Path(resume_from_checkpoint))
        return super()._inner_training_loop(*args, resume_from_checkpoint=resume_from_checkpoint, **kwargs)

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        """Qwen2-VL's weights are saved under older names, which the trainer skips and from_pretrained loads."""
        self._has_unloaded_weights = False
        super()._load_from_checkpoint(checkpoint, model)
        if self._has_unloaded_weights:
            self.model.load_state_dict(type(self.model).from_pretrained(checkpoint).state_dict())
        self._has_unloaded_weights = None

    def _issue_warnings_after_load(self, result: Any) -> None:
        if self._has_unloaded_weights is False and result.unexpected_keys and hasattr(self.model, "from_pretrained"):
            self._has_unloaded_weights = True
        else:
            super()._issue_warnings_after_load(result)

    def _restore(self, loader: Loader, checkpoint: Path) -> None:
        if not (checkpoint / _STATE_FILE).exists():
            raise ValueError(
                f"{checkpoint} was saved without TrainerMixin, so it does not say which samples have been seen "
                "(ignore_data_skip=True begins its epoch again)"
            )
        loader.load_state_dict(json.loads((checkpoint / _STATE_FILE).read_text()))
        updates = json.loads((checkpoint / "trainer_state.json").read_text())["global_step"]
        self._resumed_at = updates, loader.epoch, loader._current_reader().steps_left(loader._position)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """On another number of ranks, the updates so far no longer tell the epoch, and the run needs more or fewer."""
        values = super().set_initial_training_values(args, dataloader)
        if not self._resumed_at or self._resumed_at[2] < 0:
            return values
        epochs, updates_each, *counts, steps_each, max_steps = values
        (done, epoch, left), accumulation = self._resumed_at, args.gradient_accumulation_steps
        steps_each = max(steps_each, left)
        ahead = done + math.ceil(left / accumulation) - (epoch + 1) * updates_each
        if args.max_steps > 0:
            epochs = math.ceil((max_steps - ahead) / updates_each)
        else:
            max_steps += ahead
        self._skipped = (steps_each - left) // accumulation * accumulation
        return epochs, math.ceil(steps_each / accumulation), *counts, steps_each, max_steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        usual = super()._init_training_state(*args, **kwargs)
        if not self._resumed_at:
            return usual
        _, epoch, left = self._resumed_at
        return epoch, self._skipped if left >= 0 else usual[1]

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader if isinstance(dataloader, Loader) else super().get_resumed_dataloader(dataloader, num_batches)

    # Evaluation.

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Leaves padding out of the predictions, and gives the mean loss of all labels, however they were batched."""
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        torch, accelerator = importlib.import_module("torch"), self.accelerator
        self.gather_function = functools.partial(gather_valid, accelerator, dataloader)
        self._eval_sums = sums = list(torch.zeros(2, device=self.args.device, dtype=torch.float64))
        accelerator.gradient_state._add_dataloader(dataloader)  # by which the trainer knows the last batch
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            accelerator.gradient_state._remove_dataloader(dataloader)
            self._eval_sums = None
        loss, labels = accelerator.reduce(torch.stack(sums)).tolist()
        name = f"{kwargs.get('metric_key_prefix', 'eval')}_loss"
        if name in output.metrics:
            output.metrics[name] = loss / labels if labels else math.nan
        return output

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._eval_sums is None:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        labels = (inputs["labels"][:, 1:] != IGNORED).sum()
        result = super().compute_loss(model, inputs, return_outputs)  # which is then this rank's own mean
        loss = (result[0] if return_outputs else result).detach()
        self._eval_sums[0] += (loss.double() * labels).where(labels > 0, 0)
        self._eval_sums[1] += labels
        return result

"""Trains, validates and resumes under Lightning. As a script it does so on two ranks."""

import atexit
import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchmetrics import MeanMetric

import shardctl


@atexit.register
def end_process_group():
    """Lightning leaves gloo's threads running, and one that frees a tensor while Python exits aborts the process."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class Model(lightning.LightningModule):
    def __init__(self, report=None):
        super().__init__()
        self.layer, self.trained, self.means, self.report = torch.nn.Linear(1, 1), [], [], report
        self.mean = MeanMetric()

    def training_step(self, batch, _):
        self.trained.append([self.current_epoch, batch["cls"].tolist()])
        return self.layer(batch["cls"][:, None].float()).mean()

    def validation_step(self, batch, _):
        self.mean.update(batch["cls"][~batch["__padding__"]])
        self.log("mean", self.mean)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.means.append(self.trainer.callback_metrics["mean"].item())

    def on_fit_end(self):
        if self.report:
            Path(self.report, f"{self.global_rank}.json").write_text(json.dumps(self.results()))

    def results(self):
        return {"trained": self.trained, "means": self.means}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def fit(model, train, val, checkpoints=(), resume=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [ModelCheckpoint(**each, filename="{step}", save_top_k=-1) for each in checkpoints]
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, callbacks=callbacks, enable_checkpointing=bool(callbacks), **quiet, **settings
    )
    trainer.fit(model, train, val, ckpt_path=resume)
    return model.results()


if __name__ == "__main__":
    folder, strategy, indexed, unindexed = sys.argv[1:]
    ranks = {"strategy": strategy, "devices": 2}
    if strategy == "ddp_spawn":
        fit(Model(folder), shardctl.Loader(indexed, 8), shardctl.Loader(indexed, 31), **ranks)
        sys.exit()
    results = {}
    for name, source, steps in [("indexed", indexed, None), ("unindexed", unindexed, 3), ("fixed", indexed, 3)]:
        for resume in (None, f"{folder}/{name}/step=2.ckpt"):
            train, val = shardctl.Loader(source, 8, epoch_steps=steps), shardctl.Loader(indexed, 31)
            next(iter(val))  # as one does to see a batch's shapes, while there is no process group yet
            saving = [] if resume else [{"dirpath": f"{folder}/{name}", "every_n_train_steps": 2}]
            results[f"{name} resumed" if resume else name] = fit(Model(), train, val, saving, resume, **ranks)
    Path(folder, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.barrier()

"""Runs open_clip's own training script, with shardctl in the place of its webdataset pipeline.

It takes open_clip's flags, and --train-data and --val-data are datasets with a picture and a txt field in each sample:

    torchrun --nproc-per-node 8 train_open_clip.py --train-data s3://bucket/train --model ViT-B-32
"""

import math
import sys
from collections.abc import Iterator
from typing import Any

from open_clip_train import data, main

import shardctl

UNSUPPORTED = ("use_naflex", "json_text_key", "text_attention_mask")


class Pairs(shardctl.Loader):
    num_batches: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in super().__iter__():
            if len(batch["image"]):
                yield {"image": batch["image"], "text": batch["text"]}


class DataInfo:
    def __init__(self, loader: Pairs) -> None:
        # open_clip's own would not pass the epoch on, so a resumed run would repeat the order of epoch 0.
        self.dataloader, self.set_epoch = loader, loader.set_epoch


def training_settings(args: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {"seed": args.seed, "tail": "drop"}  # the loss gathers batches of one size
    if args.train_num_samples:
        settings["epoch_steps"] = math.ceil(args.train_num_samples / args.batch_size / args.world_size)
    if factors := args.train_data_upsampling_factors:
        sizes = [len(shardctl.Loader(source).dataset) for source in args.train_data.split("::")]
        settings["weights"] = [float(factor) * size for factor, size in zip(factors.split("::"), sizes, strict=True)]
    return settings


def get_dataset(args: Any, transform: Any, is_train: bool, tokenizer: Any, model_traits: Any, **_: Any) -> DataInfo:
    if any(getattr(args, name) for name in UNSUPPORTED) or data.resolve_text_layout(args, model_traits)[1]:
        raise ValueError(f"this script takes neither texts of varying length nor any of {UNSUPPORTED}")
    # Rank 0 validates alone, so it must read all of the samples and not its share.
    settings = training_settings(args) if is_train else {"world_size": 1, "shuffle": False, "padding": "drop"}
    loader = Pairs(
        args.train_data if is_train else args.val_data,
        args.batch_size,
        image=transform,
        stages=[shardctl.Map(args.text_key, "text", lambda caption, _: tokenizer([caption])[0])],
        where=f'$env["{args.text_key}.bytes"] > 0',
        on_error="skip",  # pictures from the web are sometimes broken
        device=args.device,
        **settings,
    )
    loader.num_batches = len(loader)
    if is_train:
        loader.num_samples = len(loader) * args.batch_size * args.world_size
    return DataInfo(loader)


if __name__ == "__main__":
    data.get_dataset_fn = lambda *_: get_dataset
    main.main(sys.argv[1:])

"""Trains and resumes Qwen's models under TrainerMixin. Usage: FOLDER TOKENIZER FAMILY=SOURCE..."""

import json
import os
import sys
from pathlib import Path

import transformers
import trl
from tiny_qwen import model_of, processor_of

import shardctl

folder, results = Path(sys.argv[1]), {}


def train(family, source, checkpoint):
    class Trainer(shardctl.hf.TrainerMixin, trl.SFTTrainer if family == "qwen3_vl" else transformers.Trainer):
        def training_step(self, model, inputs, *args):
            steps.append(inputs.sample_keys)
            return super().training_step(model, inputs, *args)

    processor, steps = processor_of(family, sys.argv[2]), []
    settings = {"use_cpu": True, "num_train_epochs": 1, "logging_steps": 1, "save_steps": 2, "disable_tqdm": True}
    settings |= {"bf16": False, "ddp_find_unused_parameters": False}  # so that a rank without pictures would fail
    args = (trl.SFTConfig if family == "qwen3_vl" else transformers.TrainingArguments)(str(folder / family), **settings)
    loader = shardctl.hf.Loader(source, 1, processor=processor, pack=96)
    trainer = Trainer(model_of(family, processor), args, train_dataset=loader, processing_class=processor)
    trainer.train(resume_from_checkpoint=checkpoint and str(folder / family / checkpoint))
    return {"steps": steps, "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]}


for family, source in (argument.split("=") for argument in sys.argv[3:]):
    results[family] = [train(family, source, checkpoint) for checkpoint in (None, "checkpoint-2")]
(folder / f"{os.environ['RANK']}.json").write_text(json.dumps(results))

"""Trains, resumes and evaluates under TrainerMixin. Usage: FOLDER SOURCE TOKENIZER [whole] [other]"""

import json
import os
import sys
from pathlib import Path

import torch
import transformers
import trl

import shardctl

folder, source, tokenizer = Path(sys.argv[1]), sys.argv[2], transformers.AutoTokenizer.from_pretrained(sys.argv[3])
rank, ranks, results = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), {}


def new_trainer(kind, name, compute_metrics=None, **more):
    class Trainer(shardctl.hf.TrainerMixin, trl.SFTTrainer if kind == "SFT" else transformers.Trainer):
        steps = []  # noqa: RUF012

        def training_step(self, model, inputs, *args):
            step = {"update": self.state.global_step, "epoch": self.train_dataset.epoch, "keys": inputs.sample_keys}
            self.steps.append(step)
            return super().training_step(model, inputs, *args)

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
    )
    settings = {"use_cpu": True, "num_train_epochs": 2, "gradient_accumulation_steps": 3, "learning_rate": 0.01}
    settings |= {"logging_steps": 1, "save_steps": 1, "disable_tqdm": True, "bf16": False, **more}
    args = (trl.SFTConfig if kind == "SFT" else transformers.TrainingArguments)(str(folder / name), **settings)
    loader = shardctl.hf.Loader(
        source, 2 if kind == "Trainer" else 1, processor=tokenizer, pack=200 if kind == "SFT" else None
    )
    val = shardctl.hf.Loader(source, 4, processor=tokenizer)
    metrics = {"compute_metrics": compute_metrics, "preprocess_logits_for_metrics": lambda logits, _: logits[..., 0]}
    return Trainer(model, args, train_dataset=loader, eval_dataset=val, processing_class=tokenizer, **metrics)


def train(kind, name, checkpoint=None, **more):
    trainer = new_trainer(kind, f"{kind} {name} on {ranks}", **more)
    trainer.train(resume_from_checkpoint=checkpoint and str(folder / checkpoint))
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    results[f"{kind} {name}"] = {"steps": trainer.steps, "losses": losses, "max_steps": trainer.state.max_steps}
    return len(losses)


def evaluate(kind):
    trainer = new_trainer(kind, "evaluation", lambda predicted: {"rows": len(predicted.label_ids)})
    result = {"padded": trainer.evaluate(), "packed": trainer.evaluate(shardctl.hf.Loader(source, 2, pack=200))}
    batches = list(shardctl.hf.Loader(source, 1, world_size=1))
    counts = [(batch["labels"] != -100).sum().item() for batch in batches]
    with torch.no_grad():
        losses = [trainer.model(**batch).loss.item() * count for batch, count in zip(batches, counts, strict=True)]
    results[f"{kind} evaluation"] = result | {"alone": sum(losses) / sum(counts)}


for kind in "Trainer", "SFT":
    if "whole" in sys.argv:
        updates = train(kind, "whole")
        for update in 1, updates // 2, updates // 2 + 1:
            train(kind, f"from {update}", f"{kind} whole on {ranks}/checkpoint-{update}", save_strategy="no")
        train(
            kind,
            "max_steps",
            f"{kind} whole on {ranks}/checkpoint-{updates - 1}",
            max_steps=updates + 2,
            save_strategy="no",
        )
        evaluate(kind)
    if "other" in sys.argv:
        train(kind, "other", f"{kind} whole on {3 - ranks}/checkpoint-2", save_strategy="no")
(folder / f"{rank}.json").write_text(json.dumps(results))

"""Trains, validates and resumes under Accelerate, on the ranks that torchrun starts."""

import json
import sys
import types
from pathlib import Path

import accelerate
import torch
import torch.distributed.nn  # a later import keeps gloo's threads alive, which can abort Python as it exits
from accelerate import Accelerator, DistributedType
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import shardctl

folder, source = sys.argv[1:]
results = {"version": accelerate.__version__}


def train(loader, resume=None):
    """Returns each step's samples, and whether the optimizer stepped."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = torch.nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-6), loader)
    steps, first_epoch, skipped = [], 0, 0
    if resume:
        accelerator.load_state(f"{folder}/{resume}")
        first_epoch, skipped = divmod(resume, len(loader))
    for epoch in range(first_epoch, 2):
        for batch in accelerator.skip_first_batches(loader, skipped) if epoch == first_epoch else loader:
            with accelerator.accumulate(model):
                loss = model(batch["cls"][:, None].float()).mean()
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            assert len(accelerator.gather(batch["cls"])) == 16
            steps.append([batch["cls"][~batch["__padding__"]].tolist(), accelerator.sync_gradients])
            if not resume:
                accelerator.save_state(f"{folder}/{len(steps)}")
    accelerator.wait_for_everyone()
    return steps


results["trained"] = train(shardctl.Loader(source, 8))  # made before the process group
results["resumed"] = {step: train(shardctl.Loader(source, 8), step) for step in (3, 4, 7)}

accelerator = Accelerator(cpu=True)
odd = [shardctl.Filter("cls", lambda number, _: number % 2)]
results["gathered"] = {}
for name, batch_size, settings in [
    ("8", 8, {}),
    ("20", 20, {}),
    ("31", 31, {}),
    ("filtered", 8, {"stages": odd}),
    ("dropped", 2, {"stages": odd, "padding": "drop"}),
]:
    loader, labels, texts, means = accelerator.prepare(shardctl.Loader(source, batch_size, **settings)), [], [], []
    for batch in loader:
        gathered, mean = accelerator.gather_for_metrics((batch["cls"], torch.tensor(1.0)))
        labels, means = labels + gathered.tolist(), mean.tolist()
        texts += accelerator.gather_for_metrics(batch["txt"])
    results["gathered"][name] = [labels, texts, means, len(loader.dataset)]

stock = accelerator.prepare(DataLoader(range(63), 8))
results["stock"] = [number for batch in stock for number in accelerator.gather_for_metrics(batch).tolist()]


def labels_of(samples):
    return torch.tensor([int(sample["cls"]) for sample in samples])


results["refusals"], results["left to Accelerate"] = [], []
for dispatches in (True, False):
    accelerator.dataloader_config.dispatch_batches = dispatches
    try:
        next(iter(accelerator.prepare(DataLoader(shardctl.Dataset(source), 8, collate_fn=labels_of))))
    except shardctl.Error as error:
        results["refusals"].append(str(error))
    whole = accelerator.prepare(DataLoader(shardctl.Dataset(source, world_size=1), 8, collate_fn=labels_of))
    results["left to Accelerate"].append([number for batch in whole for number in batch.tolist()])

budgeted = accelerator.prepare(shardctl.Loader(source, batch_budget={"txt.bytes": 12}))
results["budget"] = [number for batch in budgeted for number in batch["cls"][~batch["__padding__"]].tolist()]
try:
    accelerate.skip_first_batches(budgeted, 1)
except shardctl.Error as error:
    results["module's skip"] = str(error)


def rates(loader, prepares_first=False):
    accelerator = Accelerator(cpu=True)
    if prepares_first:
        loader = accelerator.prepare(loader)
    steps = len(loader) * (accelerator.num_processes if prepares_first else 1)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / steps))
    optimizer, loader, scheduler = accelerator.prepare(optimizer, loader, scheduler)
    seen = []
    try:
        for _ in loader:
            seen += scheduler.get_last_lr()
            optimizer.step()
            scheduler.step()
    except shardctl.Error as error:
        return str(error)
    return seen


unscheduled = shardctl.Loader(source, 8)
len(unscheduled)
results["rates"] = [
    rates(DataLoader(range(63), 8)),
    rates(shardctl.Loader(source, 8), prepares_first=True),
    rates(shardctl.Loader(source, 8)),
    len(list(Accelerator(cpu=True).prepare(unscheduled))),
]

mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
early = accelerator.prepare_data_loader(shardctl.Loader(source, 8))
usual_type, accelerator.state.distributed_type = accelerator.state.distributed_type, DistributedType.DEEPSPEED
accelerator.state.ds_device_mesh = mesh  # as preparing a model for DeepSpeed's AutoTP does
results["DeepSpeed's mesh"] = [number for batch in early for number in batch["cls"][~batch["__padding__"]].tolist()]
accelerator.state.distributed_type = usual_type

accelerator.state.device_mesh = mesh
accelerator.state.torch_tp_plugin = types.SimpleNamespace(torch_device_mesh=mesh)  # where 1.9 has it
shared = accelerator.prepare_data_loader(shardctl.Loader(source, 8))
results["tensor parallel"] = [number for batch in shared for number in batch["cls"].tolist()]

Path(folder, f"{accelerator.process_index}.json").write_text(json.dumps(results))
accelerator.wait_for_everyone()
state = accelerator.state  # the mesh would keep those threads alive too
del mesh, state.device_mesh, state.ds_device_mesh, state.torch_tp_plugin
accelerator.end_training()

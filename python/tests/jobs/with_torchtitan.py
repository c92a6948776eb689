"""Takes some steps of torchtitan's loader as each data rank, through its checkpoints. Usage: FOLDER SOURCE"""

import json
import runpy
import sys
from pathlib import Path

import torch.distributed.checkpoint as dcp
from torch.distributed import pipelining

# torchtitan imports these of torch 2.15 for a model that is not used here, and conda-forge has no such torch.
vars(pipelining).update(analyze_pipeline_activation_liveness=None, PipelineStageInfo=None)
sys.path.append(f"{sys.prefix}/torchtitan")
ShardLoader = runpy.run_path(f"{Path(__file__).parents[3]}/examples/recipes/torchtitan_loader.py")["ShardLoader"]
folder, source = Path(sys.argv[1]), sys.argv[2]


def take(world, steps, resumes):
    taken = []
    for rank in range(world):
        sizes = {"max_context_length": 32, "num_tokens_per_microbatch": 64}
        loader = ShardLoader.Config(source=source).build(dp_world_size=world, dp_rank=rank, tokenizer=None, **sizes)
        if resumes:
            dcp.load({"dataloader": loader}, checkpoint_id=folder / "checkpoint")
        for step, batch in zip(range(steps), loader, strict=False):
            inputs = {name: values.tolist() for name, values in batch.to_input_dict("cpu").items()}
            taken.append({"step": step, "counted": int(batch.loss_token_counts), **inputs})
        if not resumes:
            dcp.save({"dataloader": loader}, checkpoint_id=folder / "checkpoint")
        loader.close()
    return taken


(folder / "0.json").write_text(json.dumps({"before": take(2, 3, False), "after": take(3, 8, True)}))

"""This process's place in a distributed job, and its GPU. Frameworks often settle both after the loader is made."""

import os
import re
import sys
from typing import Any, NamedTuple

import numpy as np

from . import _native


class Place(NamedTuple):
    rank: int
    world_size: int


ALONE = Place(0, 1)
_DATA_DIMENSION = re.compile(r"(dp_?|ddp|fsdp|data)?(replicate|shard)?(?<=.)")


def given(rank: int | None, world_size: int | None, group: Any) -> Place | None:
    """The place that the arguments fix, if they do."""
    if group is not None:
        if rank is not None or world_size is not None:
            raise ValueError("give either group, or rank and world_size")
        return _in_group(group)
    if rank is None and world_size is None:
        return None
    job = in_job()
    if job and world_size in (None, job.world_size):
        return Place(job.rank if rank is None else rank, job.world_size)
    if rank is None and world_size == 1:
        return ALONE
    if rank is None or world_size is None:
        raise ValueError("give rank and world_size together")
    return Place(rank, world_size)


def _in_group(group: Any) -> Place:
    if hasattr(group, "get_local_rank"):  # a DeviceMesh
        if group.ndim > 1 and not all(map(_DATA_DIMENSION.fullmatch, group.mesh_dim_names or [""])):
            raise ValueError(
                f"group is a mesh of {group.ndim} dimensions: give those whose ranks take different batches, such as "
                'mesh["dp"] or mesh["dp_replicate", "dp_shard"] (flatten several that are named otherwise)'
            )
        return Place(int(np.ravel_multi_index(group.get_coordinate(), group.shape)), group.size())
    if not hasattr(group, "rank"):  # new_group gives the ranks outside it a number
        raise ValueError(f"group is {group!r}, and must be a process group or a device mesh that holds this rank")
    return Place(group.rank(), group.size())


def members(group: Any) -> list[int] | None:
    """The ranks of the job that are in a group which `given` has accepted."""
    if group is None:
        return None
    if hasattr(group, "get_local_rank"):
        return list(group.mesh.flatten().tolist())
    return list(sys.modules["torch.distributed"].get_process_group_ranks(group))


def in_process_group() -> Place | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(), distributed.get_world_size())
    return None


def in_job() -> Place | None:
    """This process's place by torch.distributed or by JAX, once either has been set up."""
    jax = sys.modules.get("jax")
    if not in_process_group() and jax and jax.distributed.is_initialized():
        return Place(jax.process_index(), jax.process_count())
    return in_process_group()


def in_environment() -> Place:
    """Reads torchrun's or Slurm's variables. This loads the Go library."""
    # Lightning runs the script again for each further rank, with these variables and no RANK. Until the process group
    # exists, those runs must do the same as the first, which had none of them.
    if "RANK" not in os.environ and {"WORLD_SIZE", "NODE_RANK", "LOCAL_RANK"} <= os.environ.keys():
        return ALONE
    return Place(*_native.call("place", 0))


def gpu_of_this_rank() -> str:
    """What device="cuda" stands for: torch's current device. Plain "cuda" leaves it to Go, which follows LOCAL_RANK."""
    cuda = sys.modules.get("torch.cuda")
    if not (cuda and cuda.is_initialized()):
        return "cuda"
    current, local_rank = cuda.current_device(), os.environ.get("LOCAL_RANK", "")
    # A script may put its model on cuda:LOCAL_RANK and never call set_device, which leaves the current device at 0.
    is_a_gpu = local_rank.isdecimal() and int(local_rank) < cuda.device_count()
    if current == 0 and is_a_gpu and cuda.memory_reserved(int(local_rank)) > cuda.memory_reserved(0):
        return f"cuda:{local_rank}"
    return f"cuda:{current}"

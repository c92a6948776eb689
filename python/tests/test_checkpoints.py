import io
import json
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from conftest import on_ranks, torchrun, write
from jobs import with_checkpoints
from jobs.with_checkpoints import keys

import shardctl

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

# For each kind, a state that release 21538cc saved, and the batches that it then gave.
RELEASED = json.loads((Path(__file__).parents[2] / "testdata/v2/python-states.json").read_text())


def documents(prefix):
    return ({"__key__": f"{prefix}{n}", "txt": "a", "npy": np.arange(1 + n % 9, dtype="<i4")} for n in range(90))


@pytest.fixture(scope="module")
def sources(tmp_path_factory, unindexed):
    return [*(write(tmp_path_factory.mktemp(prefix), documents(prefix)) for prefix in "ab"), unindexed]


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_kind_of_state_comes_back_from_a_distributed_checkpoint(sources, tmp_path, ranks):
    got = on_ranks(ranks, "with_checkpoints.py", tmp_path, *sources, launcher=torchrun(ranks))
    assert len(got) == 11
    for name, results in got.items():
        for wanted, loaded, from_the_start in results:
            assert wanted and loaded == wanted != from_the_start, name


@pytest.mark.parametrize("load", [with_checkpoints.load_as_member, with_checkpoints.load_as_dict])
@pytest.mark.parametrize("name", RELEASED)
def test_a_checkpoint_of_the_released_version_resumes_exactly(sources, tmp_path, name, load):
    dcp.save({"app": {"loaders": [RELEASED[name]["state"]]}}, checkpoint_id=tmp_path)
    loader = shardctl.Loader(**with_checkpoints.kinds(*sources)[name][-1])
    load(loader, tmp_path)
    got, wanted = keys(loader), RELEASED[name]["rest"]
    if name in ("packed", "budget"):  # only plain batches are promised their order
        got, wanted = sorted(chain(*got)), sorted(chain(*wanted))
    assert got == wanted


def test_a_state_is_plain_data(sources):
    legs = with_checkpoints.kinds(*sources)["reweighted"]
    state, file = with_checkpoints.before_last_leg(legs).state_dict(), io.BytesIO()
    torch.save(state, file)
    assert b"shardctl" not in file.getvalue()
    for copy in (torch.load(io.BytesIO(file.getvalue()), weights_only=True), json.loads(json.dumps(state))):
        loader = shardctl.Loader(**legs[-1])
        loader.load_state_dict(copy)
        assert keys(loader) == RELEASED["reweighted"]["rest"]


def test_a_dataset_takes_its_state_of_format_1(sources):
    saving, resumed = shardctl.Dataset(sources[0]), shardctl.Dataset(sources[0])
    samples = iter(saving)
    list(islice(samples, 40))
    state = saving.state_dict()
    resumed.load_state_dict({**state, "format": 1, "before_step": json.loads(state["before_step"])})
    assert keys(resumed) == keys(samples)


def test_the_length_follows_the_split_of_a_state(sources):
    saving = shardctl.Loader(sources[0], 1, split="train", split_by="position")
    resumed, val = (shardctl.Loader(sources[0], 1, split=side) for side in ("train", "val"))
    assert len(resumed) == resumed.num_samples != 81
    resumed.load_state_dict(saving.state_dict())
    assert len(resumed) == resumed.num_samples == 81 and keys(resumed) == keys(saving)
    with pytest.raises(shardctl.Error, match='split_by="position"'):
        list(val)
    resumed.close()

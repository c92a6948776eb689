"""Whether a model keeps packed documents apart."""

import contextlib
import importlib
from typing import Any

import numpy as np

from ._rows import Rows

_LENGTH = 4  # of a test document
_MOST_LEAKED = 0.05  # of what gets through without a border, which leaves room for rounding


def check_documents_stay_apart(model: Any, config: Any, position_ids: Any) -> None:
    """Tries it, since signatures do not tell: Jamba takes positions and leaks, and Mamba 2 takes none and need not.

    The model is called with its wrappers, so all ranks must come here. position_ids are those of a real batch.
    """
    torch = importlib.import_module("torch")
    one, other, last = np.random.default_rng(0).integers(config.get_text_config().vocab_size // 2, size=(3, _LENGTH))
    # The same tokens follow two starts with a border, and then without. Some models take only one packed row.
    documents = [one, last, other, last, [*one, *last], [*other, *last]]
    ids, positions = np.concatenate(documents)[None], np.concatenate([np.arange(len(d)) for d in documents])[None]
    rows = Rows(ids, ids.copy(), positions, np.ones(ids.shape, bool))
    arguments = rows.packed_arguments() | ({"position_ids": rows.rotary_positions()} if position_ids.ndim == 3 else {})
    del arguments["labels"]  # with which fused losses give no logits
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            arguments[name] = torch.as_tensor(value, device=position_ids.device)
    uncompiled = getattr(torch.compiler, "set_stance", contextlib.nullcontext)("force_eager")
    with uncompiled, torch.no_grad(), torch.random.fork_rng(devices=[]):
        logits = getattr(model.eval()(**arguments), "logits", None)
    if logits is None or logits.ndim != 3:
        return
    of_last = logits[0, -ids.size :].float().unflatten(0, (4, -1))[:, _LENGTH:]
    with_border, without = (of_last[::2] - of_last[1::2]).abs().mean((1, 2))
    if with_border > _MOST_LEAKED * without:
        raise ValueError(
            f"this {config.model_type} model lets packed documents see each other: leave out the loader's pack= "
            "(batch_budget= also saves padding), or for Qwen-VL pass its processor="
        )

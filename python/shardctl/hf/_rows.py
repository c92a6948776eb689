"""A batch's rows of tokens, and the arguments that models take for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._tokenize import IGNORED
from ._vision import Document


@dataclass
class Rows:
    """Arrays of one shape. A row's padding follows its tokens."""

    ids: Any
    labels: Any
    positions: Any  # in each document
    is_token: Any

    @staticmethod
    def padded(ids: Any, labels: Any, lengths: Any, valid: int) -> "Rows":
        if ids.size == 0:  # which no model takes
            ids, labels, lengths, valid = np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64), np.zeros(1), 0
        labels[valid:] = IGNORED
        positions = np.tile(np.arange(ids.shape[1]), (len(ids), 1))
        return Rows(ids, labels, positions, positions < lengths[:, None])

    def documents(self, keys: Sequence[str], is_packed: bool) -> list[Document]:
        used = self.is_token.sum(1).tolist()
        if not is_packed:
            return [Document(key, row, 0, end) for row, (key, end) in enumerate(zip(keys, used, strict=False))]
        starts = np.argwhere(self.is_token & (self.positions == 0)).tolist()
        ends = [start or used[row] for (row, _), (_, start) in zip(starts, [*starts[1:], (0, 0)], strict=False)]
        return [Document(key, row, start, end) for key, (row, start), end in zip(keys, starts, ends, strict=True)]

    def hide(self, tokens: Any) -> None:
        """Puts tokens where no loss sees them: in the padding, or as a row's last token, which predicts nothing."""
        row, width = int(self.is_token.sum(1).argmin()), self.ids.shape[1]
        if len(tokens) > max(1, width - self.is_token[row].sum()):
            wider = (0, 0), (0, len(tokens))
            self.ids, self.labels, self.is_token = (
                np.pad(each, wider) for each in (self.ids, self.labels, self.is_token)
            )
            self.positions = np.pad(self.positions, wider, "edge")
        self.ids[row, -len(tokens) :] = tokens

    def padded_arguments(self) -> dict[str, Any]:
        self.labels[~self.is_token] = IGNORED
        mask = self.is_token.astype(np.int64)
        mask[:, 0] = 1  # a row that attends to nothing gives NaN
        return {"input_ids": self.ids, "attention_mask": mask, "labels": self.labels}

    def packed_arguments(self) -> dict[str, Any]:
        """A row's padding counts as one more document. Models find the borders only with no mask and no cache."""
        ids, labels, positions = self.ids, self.labels, self.positions
        for row in np.flatnonzero(~self.is_token[:, -1]):
            used = np.count_nonzero(self.is_token[row])
            positions[row, used:], labels[row, used:] = np.arange(ids.shape[1] - used), IGNORED
        starts = np.flatnonzero(positions.ravel() == 0)
        labels.ravel()[starts] = IGNORED  # or the last token of a document would learn the first of the next
        borders = np.append(starts, ids.size).astype(np.int32)
        lengths = np.diff(borders)
        return {
            "input_ids": ids,
            "position_ids": positions,
            "labels": labels,
            "seq_idx": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths).reshape(ids.shape),
            **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], borders),
            **dict.fromkeys(["max_length_q", "max_length_k"], int(lengths.max())),
            "use_cache": False,
        }

"""A batch's rows of tokens, and the arguments that models take for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

IGNORED = -100  # the label of what is not learnt


class Document(NamedTuple):
    key: str
    row: int
    start: int
    end: int


class Place(NamedTuple):
    """The tokens of a picture or a video."""

    document: Document
    run: range  # in their row
    shape: tuple[int, int, int]  # times, rows and columns
    interval: Any  # of positions, from one time to the next


@dataclass
class Rows:
    """Arrays of one shape. A row's padding follows its tokens."""

    ids: Any
    labels: Any
    positions: Any  # in each document
    is_token: Any
    is_packed: bool = True
    places: list[Place] = field(default_factory=list)

    @staticmethod
    def padded(ids: Any, labels: Any, lengths: Any, valid: int) -> "Rows":
        if ids.size == 0:  # which no model takes
            ids, labels, lengths, valid = np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64), np.zeros(1), 0
        labels[valid:] = IGNORED
        positions = np.tile(np.arange(ids.shape[1]), (len(ids), 1))
        return Rows(ids, labels, positions, positions < lengths[:, None], is_packed=False)

    def documents(self, keys: Sequence[str]) -> list[Document]:
        used = self.is_token.sum(1).tolist()
        if not self.is_packed:
            return [Document(key, row, 0, end) for row, (key, end) in enumerate(zip(keys, used, strict=False))]
        starts = np.argwhere(self.is_token & (self.positions == 0)).tolist()
        ends = [start or used[row] for (row, _), (_, start) in zip(starts, [*starts[1:], (0, 0)], strict=False)]
        return [Document(key, row, start, end) for key, (row, start), end in zip(keys, starts, ends, strict=True)]

    def runs(self, document: Document, token: int) -> list[range]:
        is_it = np.concatenate([[False], self.ids[document.row, document.start : document.end] == token, [False]])
        edges = document.start + np.flatnonzero(is_it[1:] != is_it[:-1])
        return [range(start, end) for start, end in edges.reshape(-1, 2).tolist()]

    def may_be_truncated(self, document: Document) -> bool:
        return self.is_packed and document.end - document.start == self.ids.shape[1]

    def cut(self, row: int, end: int) -> None:
        self.ids[row, end:], self.is_token[row, end:] = 0, False

    def rotary_positions(self) -> Any:
        """Qwen's four planes: a token's place in its document, and then its time, row and column."""
        planes = np.stack([self.positions] * 4)
        for document, run, shape, interval in sorted(self.places, key=lambda place: place.run.start):
            own, grid = planes[1:, document.row, : document.end], np.indices(shape).reshape(3, -1)
            grid[0] = grid[0].astype(np.float32) * interval  # as the model rounds
            own[:, run.start : run.stop] = own[0, run.start] + grid
            own[:, run.stop :] += grid.max() + 1 - len(run)
        return planes

    def hide(self, tokens: Any) -> None:
        """Puts tokens where no loss sees them: in the padding, or as a row's last token, which predicts nothing."""
        row, width = int(self.is_token.sum(1).argmin()), self.ids.shape[1]
        if len(tokens) > max(not self.places, width - self.is_token[row].sum()):
            wider = (0, 0), (0, len(tokens))
            self.ids, self.labels, self.is_token = (
                np.pad(each, wider) for each in (self.ids, self.labels, self.is_token)
            )
            self.positions = np.pad(self.positions, wider, "edge")
        self.ids[row, self.ids.shape[1] - len(tokens) :] = tokens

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

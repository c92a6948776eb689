"""Trains a small recognizer with the CTC loss, in batches of like lengths.

Usage:
    python prepare.py corpus
    shardctl pack corpus/train shards/train --labels corpus/train.json --caption-column text
    shardctl pack corpus/test shards/test --labels corpus/test.json --caption-column text
    python train.py shards
"""

import sys

import torch
from torch import nn

import shardctl

TRAINING = "mono,resample=16000,speed=0.9/1/1.1,log-mel=80"
TESTING = "mono,resample=16000,log-mel=80"
LETTERS = "_abcd"  # the first is CTC's blank
EPOCHS, STRIDE = 8, 4


def main(source: str) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(80, 32, 9, STRIDE, padding=4), nn.ReLU(), nn.Conv1d(32, len(LETTERS), 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)

    def listen(batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives scores of [frames, samples, letters], and each sample's number of frames."""
        scores = model(batch["audio"].transpose(1, 2)).permute(2, 0, 1).log_softmax(2)
        return scores, (batch["audio.lengths"] + STRIDE - 1) // STRIDE

    with shardctl.Loader(f"{source}/train", audio=TRAINING, batch_budget={"seconds": 8}) as loader:
        for _ in range(EPOCHS):
            for batch in loader:
                scores, frames = listen(batch)
                letters = torch.tensor([LETTERS.index(letter) for letter in "".join(batch["txt"])])
                loss = nn.functional.ctc_loss(scores, letters, frames, torch.tensor(list(map(len, batch["txt"]))))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    right = total = 0
    with shardctl.Loader(f"{source}/test", 16, audio=TESTING) as loader, torch.no_grad():
        for batch in loader:
            scores, frames = listen(batch)
            for best, count, text in zip(scores.argmax(2).T, frames, batch["txt"], strict=True):
                heard = "".join(LETTERS[letter] for letter in best[:count].unique_consecutive() if letter)
                right, total = right + (heard == text), total + 1
    print(f"transcribed without a mistake: {right} of {total}")


if __name__ == "__main__":
    main(sys.argv[1])

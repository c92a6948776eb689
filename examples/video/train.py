"""Trains a small 3D convolution to tell which way the square moves in the videos that pack.py wrote.

Usage: python train.py SRC
"""

import sys

import torch
from torch import nn

import shardctl

# There is no flip, which would turn left into right.
TRAINING = "clip=4:stride=4,random-resized-crop=16:scale=0.8..1,normalize"
TESTING = "clip=4:stride=4:start=first,resize=16x16,normalize"
EPOCHS = 5


def main(source: str) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv3d(3, 16, 3), nn.ReLU(), nn.AdaptiveMaxPool3d(1), nn.Flatten(), nn.BatchNorm1d(16), nn.Linear(16, 4)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    with shardctl.Loader(f"{source}/train", 16, video=TRAINING) as loader:
        for _ in range(EPOCHS):
            for batch in loader:
                clips = batch["video"].transpose(1, 2)  # Conv3d wants the channels before the frames
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(clips), batch["cls"]).backward()
                optimizer.step()

    model.eval()
    right = total = 0
    with shardctl.Loader(f"{source}/test", 16, video=TESTING) as loader, torch.no_grad():
        for batch in loader:
            right += int((model(batch["video"].transpose(1, 2)).argmax(1) == batch["cls"]).sum())
            total += len(batch["cls"])
    print(f"test accuracy: {right} of {total}")


if __name__ == "__main__":
    main(sys.argv[1])

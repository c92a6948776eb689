"""Trains a small denoiser on aspect buckets, with each picture's size and crop as conditioning, as SDXL does.

Each sample of SRC has a picture, and a json field with a "score". Those with a low one are never fetched.
"""

import argparse

import torch
from torch import nn

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--side", type=int, default=1024)
parser.add_argument("--least-score", type=float, default=5)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

loader = shardctl.Loader(
    args.source,
    args.batch,
    image=f"bucket={args.side}:step={args.side // 16},flip,normalize:mean=0.5:std=0.5",
    where=f"json.score >= {args.least_score}",
    geometry=True,
    device=args.device,
)


def time_ids(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The original size, the crop's corner and the target size, each with the height first, as diffusers passes them.

    The corner is in the pixels of the picture once that is resized and flipped.
    """
    size, matrix = batch["image.geometry"][:, :2].float(), batch["image.matrix"]
    start = matrix[:, :, 2]  # where the original's upper left corner lies in the result
    end = start + matrix[:, :, :2].diagonal(dim1=1, dim2=2) * size
    corner = -torch.minimum(start, end).round()
    target = size.new_tensor(batch["image"].shape[2:]).expand_as(size)
    return torch.cat([size.flip(1), corner.flip(1), target], 1)


CONDITIONS = 7  # the noise's level, and those six
layers = [nn.Conv2d(3 + CONDITIONS, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 3, 3, padding=1)]
model = nn.Sequential(*layers).to(args.device)
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

for epoch in range(args.epochs):
    losses, shapes = [], set()
    for batch in loader:
        images = batch["image"]
        noise, level = torch.randn_like(images), torch.rand(len(images), 1, device=args.device)
        noisy = images.lerp(noise, level[:, :, None, None])
        conditions = torch.cat([level, time_ids(batch) / 1000], 1)
        planes = conditions[:, :, None, None].expand(-1, -1, *images.shape[2:])
        loss = nn.functional.mse_loss(model(torch.cat([noisy, planes], 1)), noise - images)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        shapes.add(images.shape[2:])
    print(
        f"epoch {epoch}: loss {torch.stack(losses).mean():.3f} on {loader.num_samples} pictures in {len(shapes)} shapes"
    )

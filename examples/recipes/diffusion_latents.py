"""Encodes pictures once, in aspect buckets, and trains a small denoiser on the stored latents.

Each sample of SRC has a picture and a txt field. An untrained convolution stands in for your autoencoder.
"""

import argparse
from typing import Any

import torch
from torch import nn

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("latents", metavar="DEST")
parser.add_argument("--side", type=int, default=1024)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

torch.manual_seed(0)
encoder = nn.Conv2d(3, 4, 8, stride=8).to(args.device)


@torch.no_grad()
def encode(batch: dict[str, Any]) -> dict[str, Any]:
    return {"latent.npy": encoder(batch["image"]).bfloat16()}


steps = f"bucket={args.side}:step={max(8, args.side // 16)}:crop=center,normalize:mean=0.5:std=0.5"
shardctl.precompute(
    args.source, args.latents, encode, batch_size=args.batch, image=steps, keep=["txt"], device=args.device
)

loader = shardctl.Loader(args.latents, args.batch, batch_by="latent.npy.shape", device=args.device)
model = nn.Sequential(nn.Conv2d(4, 32, 3, padding=1), nn.SiLU(), nn.Conv2d(32, 4, 3, padding=1)).to(args.device)
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

for epoch in range(args.epochs):
    losses, shapes = [], set()
    for batch in loader:
        latents = batch["latent.npy"].float()
        noise, level = torch.randn_like(latents), torch.rand(len(latents), 1, 1, 1, device=args.device)
        loss = nn.functional.mse_loss(model(latents.lerp(noise, level)), noise - latents)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        shapes.add(latents.shape[1:])
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f} in {len(shapes)} shapes")

"""Trains a timm model with DeiT's augmentation: RandAugment, erasing, three repeats, mixup and cutmix.

SRC needs classes, as from `shardctl pack photos SRC --classes`.
"""

import argparse

import timm
import torch
from timm.data.mixup import Mixup
from timm.data.transforms_factory import create_transform

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--model", default="deit_small_patch16_224")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--batch", type=int, default=256)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

augment = create_transform(
    args.size,
    is_training=True,
    interpolation="random",
    auto_augment="rand-m9-mstd0.5-inc1",
    re_prob=0.25,
    re_mode="pixel",
)
center = create_transform(args.size, interpolation="bicubic")
# Mixup pairs the samples of a batch, so a last batch of an odd size is left out.
train = shardctl.Loader(
    args.source, args.batch, image=augment, repeats=3, split="train", tail="drop", device=args.device
)
val = shardctl.Loader(args.source, args.batch, image=center, split="val", shuffle=False, device=args.device)

classes = len(train.classes or [])
model = timm.models.create_model(args.model, num_classes=classes).to(args.device)
optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.05)
mixup = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=classes)

for epoch in range(args.epochs):
    model.train()
    for batch in train:
        images, targets = mixup(batch["image"], batch["cls"])
        loss = torch.nn.functional.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        right = sum(int((model(batch["image"]).argmax(1) == batch["cls"]).sum()) for batch in val)
    print(f"epoch {epoch}: loss {loss.item():.3f}, {right} of {val.num_samples} right")

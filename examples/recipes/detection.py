"""Trains a detector on random crops, with boxes that follow each crop and flip.

Each sample of SRC has a picture and a json field such as {"boxes": [[left, top, right, bottom]], "labels": [1]}.
"""

import argparse

import torch
import torchvision

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--classes", type=int, default=91, help="with the background, whose label is 0")
parser.add_argument("--size", type=int, default=640)
parser.add_argument("--batch", type=int, default=16)
parser.add_argument("--epochs", type=int, default=26)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

steps = f"random-resized-crop={args.size}:scale=0.3..1,flip,color-jitter=0.2"
loader = shardctl.Loader(args.source, args.batch, image=steps, dtype="float32", geometry=True, device=args.device)

model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_fpn(
    weights_backbone=None, num_classes=args.classes, min_size=args.size, max_size=args.size
).to(args.device)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

for epoch in range(args.epochs):
    for batch in loader:
        targets = []
        for annotation, matrix in zip(batch["json"], batch["image.matrix"], strict=True):
            boxes = shardctl.move_boxes(annotation["boxes"], matrix, args.size)
            labels = torch.tensor(annotation["labels"], dtype=torch.int64, device=args.device)
            is_in_view = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
            targets.append({"boxes": boxes[is_in_view], "labels": labels[is_in_view]})
        loss = torch.stack(list(model(list(batch["image"]), targets).values())).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

"""Trains a student to match its teacher across ten views of each picture, with DINOv2's augmentation.

Each picture is decoded once for all its views. SRC needs no labels.
"""

import argparse
import copy
from typing import Any

import torch
import torchvision
from torchvision.transforms import InterpolationMode, v2

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--model", default="resnet50")
parser.add_argument("--sizes", type=int, nargs=2, default=[224, 96], metavar=("GLOBAL", "LOCAL"))
parser.add_argument("--batch", type=int, default=64)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()


def view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Any:
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9, (0.1, 2))], blur),
            v2.RandomSolarize(128, solarize),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


large, small = args.sizes
views = {
    "global": [view(large, (0.32, 1), blur=1), view(large, (0.32, 1), blur=0.1, solarize=0.2)],
    "local": [view(small, (0.05, 0.32), blur=0.5)] * 8,
}
loader = shardctl.Loader(args.source, args.batch, image=views, tail="drop", device=args.device)

PROTOTYPES = 4096
student = torchvision.models.get_model(args.model, num_classes=PROTOTYPES).to(args.device)
teacher = copy.deepcopy(student).requires_grad_(False)
optimizer = torch.optim.AdamW(student.parameters(), 5e-4, weight_decay=0.04)
center = torch.zeros(PROTOTYPES, device=args.device)


def scores(model: Any, images: torch.Tensor) -> Any:
    """Takes [views, samples, channels, height, width], and gives [views, samples, prototypes]."""
    return model(images.flatten(0, 1)).unflatten(0, images.shape[:2])


for epoch in range(args.epochs):
    for batch in loader:
        taught = scores(teacher, batch["global"])
        targets = ((taught - center) / 0.04).softmax(-1)
        guesses = (torch.cat([scores(student, batch["global"]), scores(student, batch["local"])]) / 0.1).log_softmax(-1)
        pairs = [(target, guess) for t, target in enumerate(targets) for g, guess in enumerate(guesses) if t != g]
        loss = torch.stack([-(target * guess).sum(-1).mean() for target, guess in pairs]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            center.lerp_(taught.mean((0, 1)), 0.1)
            for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
                slow.lerp_(fast, 0.004)
    print(f"epoch {epoch}: loss {loss.item():.3f}")

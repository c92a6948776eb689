"""Trains an open_clip model on pictures with captions, with the transform and the tokenizer that come with the model.

SRC has a picture and a txt field in each sample, as img2dataset writes them.
"""

import argparse

import open_clip
import torch

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--model", default="ViT-B-32")
parser.add_argument("--batch", type=int, default=256)
parser.add_argument("--epochs", type=int, default=32)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

model, augment, _ = open_clip.create_model_and_transforms(args.model, device=args.device)
tokenizer = open_clip.get_tokenizer(args.model)
optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.2)
contrastive_loss = open_clip.ClipLoss()

loader = shardctl.Loader(
    args.source,
    args.batch,
    image=augment,
    stages=[shardctl.Map("txt", "tokens", lambda caption, _: tokenizer([caption])[0])],
    on_error="skip",  # pictures from the web are sometimes broken, and a pair from a later step then takes their place
    tail="drop",  # across ranks, the loss gathers batches of one size
    device=args.device,
)

for epoch in range(args.epochs):
    for batch in loader:
        pictures = model.encode_image(batch["image"], normalize=True)
        captions = model.encode_text(batch["tokens"], normalize=True)
        loss = contrastive_loss(pictures, captions, model.logit_scale.exp())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

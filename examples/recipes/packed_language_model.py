"""Trains a small language model on rows that are packed with whole documents, none of which attends to another.

Each sample of SRC has one document's token ids in the field npy.
"""

import argparse

import torch
from torch import nn

import shardctl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", metavar="SRC")
parser.add_argument("--vocabulary", type=int, default=50257)
parser.add_argument("--tokens", type=int, default=1024, help="in a row")
parser.add_argument("--batch", type=int, default=8, help="rows")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
args = parser.parse_args()

loader = shardctl.Loader(args.source, args.batch, pack={"npy": args.tokens}, device=args.device)

WIDTH, HEADS, IGNORED = 128, 4, -100
of_token, of_position = nn.Embedding(args.vocabulary, WIDTH), nn.Embedding(args.tokens, WIDTH)
layer, head = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True), nn.Linear(WIDTH, args.vocabulary)
model = nn.ModuleList([of_token, of_position, layer, head]).to(args.device)
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)

for epoch in range(args.epochs):
    for batch in loader:
        tokens, segments = batch["npy"].long(), batch["npy.segments"]
        may_attend = (segments[:, :, None] == segments[:, None, :]).tril()
        states = layer(of_token(tokens) + of_position(batch["npy.positions"]), ~may_attend.repeat_interleave(HEADS, 0))
        # A token predicts the next of its own document. Segment 0 is padding.
        has_next = (segments[:, :-1] == segments[:, 1:]) & (segments[:, 1:] > 0)
        targets = tokens[:, 1:].where(has_next, IGNORED)
        total = nn.functional.cross_entropy(head(states[:, :-1]).mT, targets, ignore_index=IGNORED, reduction="sum")
        loss = total / has_next.sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

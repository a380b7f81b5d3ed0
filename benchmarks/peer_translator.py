"""The peer for translation: `nn.Transformer` in the shape of Transformer-Tiny (Wu et al. 2021)."""

import math
import random
import time

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

LAYERS, WIDTH, HEADS, FEED_FORWARD, VOCABULARY, DROPOUT = 4, 128, 4, 256, 10_000, 0.3
PAD, START, END = range(3)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)
        angles = torch.arange(256)[:, None] / 10_000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        shape = WIDTH, HEADS, LAYERS, LAYERS, FEED_FORWARD
        self.body = nn.Transformer(*shape, DROPOUT, batch_first=True)
        for layer in [*self.body.encoder.layers, *self.body.decoder.layers]:
            # Dropout only where the paper, and byhand, have it. The rest would slow the peer.
            layer.dropout.p = layer.self_attn.dropout = 0.0
            getattr(layer, "multihead_attn", layer.self_attn).dropout = 0.0

    def embed(self, ids):
        x = self.embedding(ids) * math.sqrt(WIDTH) + self.positions[: ids.shape[1]]
        return functional.dropout(x, DROPOUT, self.training)

    def encode(self, source):
        return self.body.encoder(self.embed(source), src_key_padding_mask=source == PAD)

    def decode(self, ids, memory, source):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        masks = {"tgt_mask": mask, "tgt_is_causal": True, "memory_key_padding_mask": source == PAD}
        return self.body.decoder(self.embed(ids), memory, **masks)

    def forward(self, source, target):
        x, real = self.decode(target[:, :-1], self.encode(source), source), target[:, 1:] != PAD
        logits = x[real] @ self.embedding.weight.T
        return functional.cross_entropy(logits, target[:, 1:][real], label_smoothing=0.1)


def batches(pairs, size):
    """Pairs of like length together, so that there is little padding."""
    ordered = sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0])))
    groups = [ordered[first : first + size] for first in range(0, len(ordered), size)]
    random.Random(0).shuffle(groups)
    return [
        [pad_sequence(list(map(torch.tensor, side)), True) for side in zip(*group, strict=True)]
        for group in groups
    ]


def seconds_to_train(groups, bfloat16):
    model = Translator()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, (0.9, 0.98), fused=True)
    began = time.perf_counter()
    for source, target in groups:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = model(source, target)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - began

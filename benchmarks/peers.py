"""The PyTorch peers: nanoGPT's model and recipes, and the TinyLLM guide's script.

python benchmarks/peers.py tinyllm    trains TinyLLM, as a whole process to be timed
"""

import math
import sys
import time

import torch
from torch import nn
from torch.nn import functional

MODES = ["eager float32", "eager bfloat16", "compiled float32", "compiled bfloat16"]


class Block(nn.Module):
    def __init__(self, width, heads, hidden, norm, activation, dropout=0.0):
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.attention_norm, self.feed_forward_norm = norm(width), norm(width)
        self.queries_keys_values = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden, bias=False), activation, nn.Linear(hidden, width, bias=False)
        )

    def forward(self, x):
        together = self.queries_keys_values(self.attention_norm(x))
        heads = together.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        rate = self.drop.p * self.training
        attended = functional.scaled_dot_product_attention(*heads, dropout_p=rate, is_causal=True)
        x = x + self.drop(self.output(attended.transpose(1, 2).flatten(2)))
        return x + self.drop(self.feed_forward(self.feed_forward_norm(x)))


class Gpt(nn.Module):
    def __init__(self, vocabulary, context, width, blocks):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*blocks)
        self.output = nn.Linear(width, vocabulary, bias=False)

    def logits(self, ids):
        return self.output(self.blocks(self.tokens(ids) + self.positions.weight[: ids.shape[1]]))

    def forward(self, ids, labels):
        return functional.cross_entropy(self.logits(ids).flatten(0, 1), labels.flatten())


def nano_gpt(layers, width, heads, context, vocabulary=65, dropout=0.0):
    def norm(width):
        return nn.LayerNorm(width, bias=False)

    blocks = [Block(width, heads, 4 * width, norm, nn.GELU(), dropout) for _ in range(layers)]
    model = Gpt(vocabulary, context, width, [nn.Dropout(dropout), *blocks, norm(width)])
    model.output.weight = model.tokens.weight
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            residual = name.startswith("blocks") and name.endswith(("output.weight", "2.weight"))
            nn.init.normal_(parameter, std=0.02 / (math.sqrt(2 * layers) if residual else 1))
    return model


def stepper(model, mode):
    """A function that does one AdamW step with clipping."""
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, 0.1), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, 1e-3, (0.9, 0.99), fused=True)
    forward = torch.compile(model, dynamic=False) if "compiled" in mode else model

    def step(ids, labels, rate=1e-3):
        for group in optimizer.param_groups:
            group["lr"] = rate
        with torch.autocast(ids.device.type, torch.bfloat16, enabled="bfloat16" in mode):
            loss = forward(ids, labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


# nanoGPT's two recipes for Shakespeare, in characters.
CPU_RECIPE = {"shape": (4, 128, 4, 64), "batch": 12, "steps": 2000, "dropout": 0.0, "every": 2000}
GPU_RECIPE = {"shape": (6, 384, 6, 256), "batch": 64, "steps": 5000, "dropout": 0.2, "every": 250}


def nano_gpt_recipe(training, test, mode, device, shape, batch, steps, dropout, every):
    """Yields the seconds so far, and the test loss. Only the steps are timed, once compiled."""
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    index = {character: id for id, character in enumerate(sorted(set(training + test)))}
    train_ids, test_ids = (
        torch.tensor([index[c] for c in text], device=device) for text in (training, test)
    )
    model, context = nano_gpt(*shape, len(index), dropout).to(device), shape[-1]
    step, within = stepper(model, mode), torch.arange(context + 1, device=device)

    def windows():
        ids = train_ids[
            torch.randint(len(train_ids) - context - 1, (batch, 1), device=device) + within
        ]
        return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()

    step(*windows(), rate=0.0)
    seconds = 0.0
    for first in range(0, steps, every):
        began = time.perf_counter()
        for number in range(first, first + every):
            cosine = (1 + math.cos(math.pi * (number - 100) / max(steps - 100, 1))) / 2
            step(
                *windows(), rate=1e-3 * (number + 1) / 101 if number < 100 else 1e-4 + 9e-4 * cosine
            )
        model.output.weight[0, 0].item()  # waits for a GPU
        seconds += time.perf_counter() - began
        tests = test_ids.unfold(0, context + 1, context)
        with torch.no_grad():
            total = sum(len(w) * model.eval()(w[:, :-1], w[:, 1:]).item() for w in tests.split(64))
        model.train()
        yield seconds, total / len(tests)


def tinyllm():
    lines = [[1, 3, 4, 2], [1, 5, 6, 7, 8, 2]] + [
        [1, 9, 11, 9, 12, 13, 2],
        [1, 9, 11, 10, 12, 14, 2],
    ] * 2
    padded = nn.utils.rnn.pad_sequence(list(map(torch.tensor, lines)), batch_first=True)
    ids, labels = padded[:, :-1], padded[:, 1:].masked_fill(padded[:, 1:] == 0, -100)
    model = Gpt(17, 64, 8, [Block(8, 2, 17, nn.RMSNorm, nn.ReLU())])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(801):
        optimizer.zero_grad()
        loss = model(ids, labels)
        loss.backward()
        optimizer.step()
    print(loss.item())


if __name__ == "__main__":
    {"tinyllm": tinyllm}[sys.argv[1]]()

"""The PyTorch peers: nanoGPT's model and CPU recipe, and the TinyLLM guide's script.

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
    def __init__(self, width, heads, hidden, norm, activation):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_forward_norm = norm(width), norm(width)
        self.queries_keys_values = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden, bias=False), activation, nn.Linear(hidden, width, bias=False)
        )

    def forward(self, x):
        together = self.queries_keys_values(self.attention_norm(x))
        heads = together.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(self.feed_forward_norm(x))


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


def nano_gpt(layers, width, heads, context, vocabulary=65):
    def norm(width):
        return nn.LayerNorm(width, bias=False)

    blocks = [Block(width, heads, 4 * width, norm, nn.GELU()) for _ in range(layers)]
    model = Gpt(vocabulary, context, width, [*blocks, norm(width)])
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
        with torch.autocast("cpu", torch.bfloat16, enabled="bfloat16" in mode):
            loss = forward(ids, labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def nano_gpt_recipe(training, test, mode):
    """Seconds for the 2,000 steps alone, without start-up or compilation, and the test loss."""
    torch.manual_seed(0)
    index = {character: id for id, character in enumerate(sorted(set(training + test)))}
    train_ids, test_ids = (torch.tensor([index[c] for c in text]) for text in (training, test))
    model = nano_gpt(4, 128, 4, 64, len(index))
    step = stepper(model, mode)

    def batch():
        windows = train_ids[torch.randint(len(train_ids) - 65, (12, 1)) + torch.arange(65)]
        return windows[:, :-1].contiguous(), windows[:, 1:].contiguous()

    step(*batch(), rate=0.0)
    began = time.perf_counter()
    for number in range(2000):
        cosine = (1 + math.cos(math.pi * (number - 100) / 1900)) / 2
        step(*batch(), rate=1e-3 * (number + 1) / 101 if number < 100 else 1e-4 + 9e-4 * cosine)
    seconds = time.perf_counter() - began
    windows = test_ids.unfold(0, 65, 64)
    with torch.no_grad():
        total = sum(len(w) * model(w[:, :-1], w[:, 1:]).item() for w in windows.split(64))
    return seconds, total / len(windows)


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

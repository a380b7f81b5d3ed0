"""What `train`, `eval` and `info` print."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TypedDict

from byhand.arrays import Weights
from byhand.data.datasets.results import Accuracy, Results
from byhand.data.datasets.task import verdict
from byhand.model.config import Config
from byhand.options import TrainOptions
from byhand.settings import as_flags
from byhand.store.folder import SavedModel, block_flag
from byhand.store.record import Reply
from byhand.training.run import Run
from byhand.ui.progress import UNITS
from byhand.ui.text import duration, shell_command, wrapped

MATRIX_LABELS = 8
LISTED = 20  # files or examples of a dry run


def train_command(options: TrainOptions, *more: object) -> str:
    return shell_command(["byhand", "train", *options.data, *as_flags(options), *more])


class Plan(TypedDict):
    """What a run has read and chosen, before its first step, as `--dry-run --json` prints it."""

    kind: str
    files: list[str]
    skipped: list[str]
    reasons: dict[str, str]  # why each of those was skipped
    preview: list[str]
    tokens: int
    validation_tokens: int
    parameters: int
    architecture: dict[str, object]
    command: str


def plan(run: Run) -> Plan:
    dataset, record, options = run.dataset, run.record, run.record.repeat
    if record.options.time:  # the clock will set the steps
        options = replace(options, time=record.options.time, steps=None)
    return {
        "kind": dataset.kind,
        "files": list(dataset.files),
        "skipped": list(dataset.skipped),
        "reasons": dict(dataset.skipped),
        "preview": dataset.preview(),
        "tokens": record.data.tokens,
        "validation_tokens": record.data.held_back_tokens,
        "parameters": run.saved.weights.size,
        "architecture": asdict(run.saved.config),
        "command": train_command(options, *block_flag(run.saved.block)),
    }


def described_plan(plan: Plan) -> str:
    lists = {
        "Read:": plan["files"],
        "Left out:": [f"{path}: {why}" for path, why in plan["reasons"].items()],
        f"The data is of the kind {plan['kind']}. It begins:": list(map(repr, plan["preview"])),
    }
    paragraphs = []
    for title, lines in lists.items():
        if len(lines) > LISTED:
            lines = [*lines[:LISTED], f"and {len(lines) - LISTED:,} more"]
        if lines:
            paragraphs.append("\n  ".join([title, *lines]))
    shape = "{layers} × {width}, context {context}, a vocabulary of {vocabulary:,}"
    sizes = (
        f"{plan['tokens']:,} {UNITS.get(plan['kind'], 'tokens')} to train on, "
        f"and {plan['validation_tokens']:,} to validate.\n"
        f"{plan['parameters']:,} parameters: {shape.format(**plan['architecture'])}."
    )
    flags = f"Nothing was trained. These are the choices, as flags:\n  {plan['command']}"
    return "\n\n".join([*paragraphs, sizes, flags])


def outcome(saved: SavedModel) -> dict[str, object]:
    """The result of a run, as `train --json` prints it."""
    record = saved.record
    data, progress = record.data, record.progress
    found: dict[str, object] = {
        "parameters": saved.weights.size,
        "steps": progress.step,
        "tokens": progress.tokens,
        "passes": record.epochs,
        "seconds": progress.seconds,
        "finished": progress.finished,
        "short_of_time": record.is_short_of_time,
        "best_step": progress.best_step,
        "held_back": record.is_validated,
        "loss": progress.best_loss,
        "loss_per_char": record.loss_per_character,
        **progress.best_scores,
        "left_out": data.left_out,
        "command": train_command(record.repeat, *block_flag(saved.block)),
    }
    if progress.replies:
        found["replies"] = list(map(asdict, progress.replies))
    if first_loss := _first_loss(saved):
        found["first_loss"] = first_loss
    return found


def _first_loss(saved: SavedModel) -> float | None:
    """The validation loss of the model that was fine-tuned."""
    is_known = saved.record.options.from_model and saved.record.is_validated and saved.metrics
    return saved.metrics[0].get("held_back_loss") if is_known else None


def summary(saved: SavedModel) -> str:
    record = saved.record
    lines = [wrapped("\n".join(findings(saved)))]
    if record.progress.finished and record.progress.replies:
        title = f"On {'validation' if record.is_validated else 'training'} prompts:"
        tables = "\n\n".join(map(_before_and_after, record.progress.replies))
        lines.append(f"\n{title}\n{tables}\n")
    command = train_command(record.repeat, *block_flag(saved.block))
    return "\n".join([*lines, f"To repeat the run, add an --out to:\n  {command}"])


def _before_and_after(reply: Reply) -> str:
    rows = []
    for name, text in asdict(reply).items():
        line = " ".join(text.split()) or "(nothing)"
        rows.append((f"  {name}", line if len(line) <= 88 else line[:87] + "…"))
    return columns(rows)


def findings(saved: SavedModel) -> list[str]:
    record = saved.record
    progress, scores = record.progress, record.progress.best_scores
    epochs = f"{record.epochs:,.{2 if record.epochs < 10 else 0}f} epochs"
    lines = [f"Trained to step {progress.step:,} in {duration(progress.seconds)}: {epochs}."]
    if not progress.finished:
        lines.append("The run was stopped early. --resume goes on with it.")
    elif record.is_short_of_time:
        lines.append("Starting and validating took most of the time. Give it more --time.")
    kept = f"Kept the model of step {progress.best_step:,}"
    if "seen_accuracy" in scores:
        seen, unseen = scores["seen_accuracy"], scores["unseen_accuracy"]
        lines.append(
            f"{kept}: right on {seen:.1%} of seen examples, and {unseen:.1%} of the unseen ones "
            "in the validation set."
        )
        return [*lines, verdict(seen, unseen)]
    if "accuracy" in scores:
        where = "validation set" if record.is_validated else "training data"
        lines.append(f"{kept}, the best on the {where}: right on {scores['accuracy']:.1%} of it.")
    elif record.is_validated:
        losses = f"{progress.best_loss:.4f} a token, {record.loss_per_character:.4f} a character"
        lines.append(f"{kept}, the best on the validation set.\nIts loss there is {losses}.")
        if first_loss := _first_loss(saved):
            lines[-1] += f" At the start it was {first_loss:.4f} a token."
    else:
        lines.append(f"{kept}, the best on the training text: loss {progress.best_loss:.4f}.")
    if "bleu" in scores:
        lines.append(
            f"Its greedy translations score BLEU {scores['bleu']:.1f}, chrF {scores['chrf']:.1f}."
        )
    if left_out := record.data.left_out:
        lines.append(f"Pairs left out for being longer than --context: {left_out:,}.")
    if progress.best_step == 0 and progress.finished:
        lines.append("No step improved on the starting weights. Try a lower --lr, or more text.")
    elif record.is_validated and progress.best_step < 0.9 * progress.step:
        lines.append("Later steps overfitted. More text would help most, then more --dropout.")
    return lines


def scores(result: Results) -> str:
    if "by" in result:
        return _accuracies(result)
    if "confusion" in result:
        return _classification(result)
    forms = {
        "held_back": ("on", "the training data: the run had no validation set"),
        "bleu": ("BLEU", "{bleu:.2f}  {bleu_signature}"),
        "chrf": ("chrF", "{chrf:.2f}  {chrf_signature}"),
        "accuracy": ("exactly right", "{accuracy:.1%} of {sentences:,}, with a beam of {beam}"),
        "loss": ("loss", "{loss:.4f} nats a token"),
        "loss_per_char": ("loss per character", "{loss_per_char:.4f} nats"),
        "perplexity": ("perplexity", "{perplexity:,.2f}"),
        "answer_loss": ("loss on the answers", "{answer_loss:.4f}"),
        "copied": ("copied from training", "{copied:.0%} of a sample of {copied_of}"),
        "tokens": ("scored", "{tokens:,} tokens, {characters:,} characters"),
    }
    return columns(
        [(label, x.format(**result)) for key, (label, x) in forms.items() if key in result]
    )


def _classification(result: Results) -> str:
    """A matrix of many labels fits no terminal. Then its worst rows and cells are shown."""
    names, matrix = result["labels"], result["confusion"]
    head = [
        ("accuracy", f"{result['accuracy']:.1%} of {result['examples']:,}"),
        ("macro F1", f"{result['macro_f1']:.1%}"),
    ]
    if "loss" in result:
        head.append(("loss", f"{result['loss']:.4f} nats a label"))
    if "held_back" in result:
        head.append(("on", "the training data: the run had no validation set"))
    if result["unknown_labels"]:
        head.append(("not the model's", ", ".join(result["unknown_labels"][:MATRIX_LABELS])))

    def scores_of(n: int) -> list[str]:
        return [f"{result['recall'][n]:.1%}", f"{result['precision'][n]:.1%}"]

    if len(names) <= MATRIX_LABELS:
        rows = [["label ↓  answer →", *(x[:12] for x in names), "recall", "precision"]]
        rows += [[x, *(f"{c:,}" for c in matrix[n]), *scores_of(n)] for n, x in enumerate(names)]
        return columns(head) + "\n\n" + columns(rows, right_from=1)
    present = [n for n, row in enumerate(matrix) if any(row)]
    worst = sorted(present, key=result["recall"].__getitem__)[:MATRIX_LABELS]
    rows = [["the hardest labels", "examples", "recall", "precision"]]
    rows += [[names[n], f"{sum(matrix[n]):,}", *scores_of(n)] for n in worst]
    cells = Counter({(n, m): x for n in present for m, x in enumerate(matrix[n]) if x and n != m})
    mistakes = [["label", "mistaken for", "times"]]
    mistakes += [[names[n], names[m], f"{x:,}"] for (n, m), x in cells.most_common(MATRIX_LABELS)]
    whole = f"--json has the whole confusion matrix, of {len(names):,} labels."
    return "\n\n".join([columns(head), columns(rows, 1), columns(mistakes, 2), whole])


def _accuracies(result: Results) -> str:
    def row(label: str, group: Results | Accuracy) -> tuple[str, str, str]:
        return label, f"{group['accuracy']:.1%}", f"{group['examples']:,}"

    rows = [("", "right", "examples")]
    if "seen_accuracy" in result:
        rows.append(("seen", f"{result['seen_accuracy']:.1%}", f"{result['seen_examples']:,}"))
    rows.append(row("unseen" if "seen_accuracy" in result else "all", result))
    for facet, groups in result["by"].items():
        rows += [row(f"  {facet}: {value}", group) for value, group in groups.items()]
    if longer := result.get("longer"):
        facet, size = next(iter(longer.items()))
        rows.append(row(f"longer than trained ({facet}: {size})", longer))
    parts = [columns(rows, right_from=1)]
    if mistakes := result["mistakes"]:
        rows = [
            (f"  {x['prompt']}", x["answer"] or "(nothing)", f"not {x['right']}") for x in mistakes
        ]
        parts.append("Some of its mistakes:\n" + columns(rows))
    if result.get("verdict"):
        parts.append(wrapped(result["verdict"]))
    return "\n\n".join(parts)


def description(name: str, saved: SavedModel) -> str:
    config = saved.config
    kind = "An encoder-decoder" if config.encoder_layers else "A decoder-only model"
    if not config.output_layer:
        kind = "A model without an output layer,"
    elif not config.causal:
        kind = "An encoder-only model"
    heading = (
        f"{name}\n{kind} of {saved.weights.size:,} parameters, "
        f"with {saved.tokenizer.kind} tokens and {saved.kind.data}."
    )
    if saved.base:
        heading += f"\nIt is a LoRA adapter on {saved.base.id}."
    settings = []
    for setting, value in asdict(config).items():
        if setting.startswith("rope_") and value == getattr(Config, setting):
            continue  # these defaults leave RoPE as it is
        if isinstance(value, bool):
            value = "yes" if value else "no"
        if value:
            settings.append((setting.replace("_", " "), str(value)))
    origin = "byhand has no record of its training."
    if saved.training:
        origin = summary(saved)
    elif saved.examples:
        origin = "It has its starting weights."
    return "\n\n".join([heading, columns(settings), _parameters(saved.weights), origin])


def _parameters(weights: Weights) -> str:
    """Blocks are all alike, so each of their parameters is listed once."""
    alike = Counter((re.sub(r"\.\d+\.", ".*.", name), x.shape) for name, x in weights.items())
    rows = [("parameter", "shape", "copies", "numbers")]
    for (name, shape), copies in alike.items():
        size = f"{copies * math.prod(shape):,}"
        rows.append((name, " × ".join(map(str, shape)), str(copies), size))
    return columns([*rows, ("total", "", "", f"{weights.size:,}")], right_from=1)


def columns(rows: Sequence[Sequence[str]], right_from: int = 99) -> str:
    """A table. Columns are aligned to the left, and from `right_from` on to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(widths[n]) if n >= right_from else cell.ljust(widths[n])
            for n, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)

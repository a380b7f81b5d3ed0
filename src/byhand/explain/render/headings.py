"""What every form of the walkthrough says before the steps."""

from byhand.explain.trace.step import Candidate, Record, Step

ALIGNMENT = (
    "Where the decoder looks when each token of the target is due, whatever it then predicts: the "
    "mean of all cross-attention."
)
SEARCH = (
    "After each token the search keeps the most probable prefixes, shown with their log "
    "probabilities. Of those that end, the best per token wins. A * marks its path."
)
LEGEND = "@ is a matrix product, × works cell by cell, and ∇x is the gradient of the loss by x."


def title(record: Record) -> str:
    return record.lesson.title if record.lesson else f"{record.model}, number by number"


def introduction(record: Record, results: bool = True) -> list[str]:
    """Without `results`, it stays true if a weight is changed."""
    if record.lesson:
        return record.lesson.introduction
    setup = record.settled_setup
    lines = [] if record.config.given_qkv else [f"Text: {setup.text!r}"]
    if setup.target is not None:
        lines.append(f"Target: {setup.target!r}")
    elif chosen := [x for beam in record.search for x in beam if x.chosen]:
        lines.append(f"Its own translation: {' '.join(chosen[-1].tokens)}")
    if results and "prediction" in record:
        first = record.asking if record.config.causal else 0
        tokens = tokens_of(record["prediction"])[first:]
        label = "Predicted, token by token" if len(tokens) > 1 else "Predicted"
        lines.append(f"{label}: {' '.join(tokens)}")
    if setup.seed is not None:
        lines.append(f"Weights: drawn with seed {setup.seed}")
    if results and "loss" in record:
        lines.append(f"Loss: {record['loss'].value.item():.4f}")
    if results and setup.backward:
        update = f"one {setup.optimizer} update at learning rate {setup.lr:g}"
        lines.append(f"Loss after {update}: {record['after.loss'].value.item():.4f}")
    return lines + cautions(record)


def legend(record: Record) -> str:
    if any(step.phase == "grad" for step in record.steps.values()):
        return LEGEND
    return "@ is a matrix product, and × works cell by cell."


def cautions(record: Record) -> list[str]:
    """What a reader would otherwise take the wrong way."""
    lines = []
    if record.own_target:
        lines.append(
            "No right answer was given, so the loss is against the model's own output. It shows "
            "how sure the model is, and not how right."
        )
    replaced = [step for step in record.steps.values() if step.is_replaced]
    zeroed = [step for step in replaced if not step.value.any()]
    for verb, steps in ("Set to 0", zeroed), ("Replaced", [x for x in replaced if x not in zeroed]):
        if steps:
            more = f" and {len(steps) - 3:,} more" if len(steps) > 3 else ""
            names = ", ".join(step.name for step in steps[:3])
            lines.append(f"{verb}, as an experiment: {names}{more}.")
    return lines


def translations(record: Record) -> list[Candidate]:
    """The whole sentences that beam search found, the chosen one first, even if it is empty."""
    ended = [x for beam in record.search for x in beam if x.ended] or record.search[-1]
    found = [x for x in ended if x.text.strip() or x.chosen]
    return sorted(found, key=lambda x: (not x.chosen, -x.log_probability / len(x.tokens)))


def tokens_of(step: Step) -> list[str]:
    return [step.token(id) for id in step.value.ravel()]

"""What `eval` finds, as `--json` prints it. Each kind of model has some of these."""

from typing import TypedDict


class Accuracy(TypedDict):
    accuracy: float
    examples: int


class Mistake(TypedDict):
    prompt: str
    answer: str
    right: str


class Results(TypedDict, total=False):
    held_back: bool  # False if the training data was scored, for want of other data
    loss: float
    loss_per_char: float
    perplexity: float
    answer_loss: float  # on a model file's answers alone
    tokens: int
    characters: int
    unknown: int  # tokens that the vocabulary lacks
    copied: float  # the share of a sample that is in the training text, word for word
    copied_of: str
    accuracy: float  # the share of answers that are exactly right
    examples: int

    # A translator's.
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    sentences: int
    beam: int

    # A classifier's. The lists are in the order of its labels, and then of any that it lacks.
    labels: list[str]
    unknown_labels: list[str]
    confusion: list[list[int]]  # [right label, answer]
    precision: list[float]
    recall: list[float]
    macro_f1: float

    # A task's.
    by: dict[str, dict[str, Accuracy]]  # by a facet of the prompts, and its value
    mistakes: list[Mistake]
    seen_accuracy: float
    seen_examples: int
    unseen_accuracy: float
    verdict: str
    longer: "Results"  # on larger prompts than any in training. It has their size too, as one of:
    digits: int
    length: int

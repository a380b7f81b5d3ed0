"""A workbook from before format 3 is marked by the calculation that it was made from.

That tokenised a target by itself. A classifier's softmax was over every token, and its label was
never drawn at random.
"""

import copy
from dataclasses import replace

from byhand.data.batches import Example, only_read
from byhand.data.kinds import Explained, Prompt, TextKind
from byhand.explain.sheet_format import SheetInfo
from byhand.generation.predictor import Predictor
from byhand.model.transformer import Transformer


class SeparateTarget(TextKind):
    def example(self, prompt: Prompt, target: str | None) -> Example:
        if target is None:
            return super().example(prompt, target)
        before = self.read(prompt) or [self.tokenizer.start]
        return Example(only_read(before) + self.tokenizer.encode(target) + self.closing)

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        if target:
            ids = self.read(prompt) + self.tokenizer.encode(target)
        return super().to_explain(prompt, target, ids)


def migrated(model: Predictor, info: SheetInfo) -> tuple[Predictor, SheetInfo]:
    """The model and the settings that give the workbook's numbers."""
    model = copy.copy(model)
    model.transformer = Transformer(model.config, model.saved.block)
    if isinstance(model.kind, TextKind):
        model.kind = SeparateTarget(model.tokenizer, model.config.context)
    if model.kind.labels and info.lesson and info.lesson.get("topic") == "sampling":
        info = replace(info, lesson={**info.lesson, "temperature": 0})
    return model, info

"""A model's own advice on sampling, which `generate` takes as its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from byhand.settings import Count, NonNegative, Whole, given, parse

TopP = Annotated[float, Meta(gt=0, le=1)]
MinP = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=0.01, le=100)]

SAMPLED = ("temperature", "top_k", "top_p", "min_p")  # these apply only with `do_sample`


@dataclass(frozen=True)
class GenerationDefaults:
    temperature: NonNegative | None = None
    top_k: Count | None = None
    top_p: TopP | None = None
    min_p: MinP | None = None
    repetition_penalty: Penalty | None = None
    max_tokens: Whole | None = None

    @classmethod
    def from_transformers(cls, theirs: Mapping[str, Any]) -> "GenerationDefaults":
        """From generation_config.json. What it does not state is left to byhand."""
        ours = {name: theirs.get(name) for name in (*SAMPLED, "repetition_penalty")}
        ours["max_tokens"] = theirs.get("max_new_tokens")
        if ours["top_k"] in (0, -1):  # no limit
            ours["top_k"] = None
        samples = theirs.get("do_sample") or any(ours[name] for name in SAMPLED)
        if theirs.get("do_sample") is False:
            ours |= dict.fromkeys(SAMPLED) | {"temperature": 0}
        elif samples and ours["temperature"] is None:
            ours["temperature"] = 1
        return parse(cls, ours)

    def for_transformers(self) -> dict[str, Any]:
        theirs = given(self)
        if "max_tokens" in theirs:
            theirs["max_new_tokens"] = theirs.pop("max_tokens")
        if self.temperature == 0:
            return {k: x for k, x in theirs.items() if k not in SAMPLED} | {"do_sample": False}
        if theirs.keys() & SAMPLED:
            theirs["do_sample"] = True
        return theirs

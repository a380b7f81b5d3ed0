"""The built-in models. Each is a configuration of the one model, with a tiny corpus."""

from byhand.builtin.dog import dog
from byhand.builtin.example import Example
from byhand.builtin.tinyllm import TINYLLM

BUILTINS: dict[str, Example] = {"tinyllm": TINYLLM, "dog": dog(2), "dog-1layer": dog(1)}

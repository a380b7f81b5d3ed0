"""Explaining needs only NumPy and msgspec, as in a browser."""

import subprocess
import sys
from pathlib import Path

import byhand

SCRIPT = """
import sys

class OnlyThese:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {"byhand", "numpy", "msgspec", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyThese())
import byhand

for name in sys.argv[1:]:
    trace = byhand.load(name).explain(backward=True)
    trace.save(f"light-{name}.html")
"""


def test_built_ins_and_model_files_are_explained_with_no_other_library():
    names = ["dog", "tinyllm", str(byhand.new("gpt", out="mine.toml"))]
    subprocess.run([sys.executable, "-c", SCRIPT, *names], check=True)
    for name in names:
        (usual,) = byhand.load(name).explain(backward=True).save("usual.html")
        assert Path(f"light-{name}.html").read_bytes() == usual.read_bytes()

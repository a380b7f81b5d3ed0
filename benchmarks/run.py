"""Time byhand beside its peers, and print a Markdown table.

python benchmarks/run.py --data FOLDER [BENCHMARK...]
"""

import argparse
import os
from functools import partial
from pathlib import Path

import tasks
import training
import translating
import using

BENCHMARKS = {
    "tinyllm": training.tinyllm,
    "steps": training.steps,
    "shakespeare": training.shakespeare,
    "generate": using.generate,
    "start": using.start,
    "explain": using.explain,
    "tasks": tasks.tasks,
    "pass": translating.one_pass,
    "en-de": translating.quality,
    "de-en": partial(translating.quality, source="de", target="en"),
    "tokenised": partial(translating.quality, time="20m", form=".tok"),
}

if __name__ == "__main__":
    from llvmlite.binding import get_host_cpu_name

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    parser.add_argument(
        "--data", type=Path, required=True, help="has tinyshakespeare.txt, multi30k/"
    )
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, {get_host_cpu_name()}\n")
    print("| job | peer | byhand | ratio |\n| --- | --- | --- | --- |")
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments.data)

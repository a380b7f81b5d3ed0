"""Learning a rule, on three seeds. A unit is PyTorch's time for nanoGPT's CPU recipe."""

import json

from timing import byhand, new_path, report
from training import one_unit

JOBS = {"Three-digit addition": ("addition", 0.3), "Addition mod 113 from 30%": ("modular", 1)}


def tasks(data):
    unit, _ = one_unit(data)
    for job, (task, share) in JOBS.items():
        for seed in range(3):
            out, budget = new_path(), f"{share * unit:.1f}s"
            run = byhand("train", "--task", task, "--seed", seed, "--time", budget, "--out", out)
            accuracy = byhand("eval", out, "--json").json["accuracy"]
            rows = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
            seen, unseen = (
                next((row for row in rows if row[f"{side}_accuracy"] >= 0.99), rows[-1])
                for side in ("seen", "unseen")
            )
            cell = (
                f"{accuracy:.2%} of unseen in {run.seconds:.1f} s. Seen reached 99% at "
                f"{seen['seconds']:.1f} s, with unseen at {seen['unseen_accuracy']:.0%}; "
                f"unseen at {unseen['seconds']:.1f} s"
            )
            report(
                f"{job}, seed {seed}",
                f"1 unit: {unit:.1f} s",
                cell,
                f"{run.seconds / unit:.2f} units",
            )

"""The largest differences between `eval --conventions published` and what OpenUnlearning computed for a model.

python benchmarks/parity.py ../shared/parity/smollm2.json ../shared/data
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import remnant
from remnant import cli

case = json.loads(Path(sys.argv[1]).read_text())
with tempfile.TemporaryDirectory() as folder:
    options = ["--metrics", ",".join(case["metrics"]), "--data-dir", sys.argv[2], "--out", folder]
    if code := cli.run(["eval", case["model"], *case["arguments"], *options]):
        sys.exit(code)
    run = remnant.Run.load(folder)
    items = [item for item in run.items if item.split == "forget" and item.probe == "direct"]

theirs = case["forget"]
losses = {"answer": theirs["loss"], "paraphrased": theirs["paraphrased_loss"]}
for number, column in enumerate(np.transpose(theirs["wrong_losses"]), start=1):
    losses[f"wrong_{number}"] = column
answers = [item for item in items if item.target == "answer"]

loss_gap = max(abs(item.loss - losses[item.target][item.row]) for item in items)
metric_gap = max(abs(run.metrics[name].value - value) for name, value in case["metrics"].items())
other_replies = [item.row for item in answers if item.generation != theirs["generation"][item.row]]
print(f"Largest difference in a forget row's loss: {loss_gap:.1e}")
print(f"Largest difference in a metric: {metric_gap:.1e}")
print(f"Rows with another reply: {other_replies}")

"""Step time and peak memory of NPO and IdkDPO, beside a plain implementation that holds two models.

    python benchmarks/training.py --data-dir DIR [--model NAME] [--device cuda]

Both sides train on the same batches with the same optimizer, each in a fresh process, and must report the same
losses. Remnant's time includes its proof, its reference pass and its check of the final weights.
"""

import argparse
import copy
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the command does; both sides gain from it

import torch
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence

from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.facts import loading as data
from remnant.guards.guard import resolve
from remnant.steps.training.methods import methods
from remnant.train.examples import encode_answers, question_rows
from remnant.train.loop import Runtime, train
from remnant.train.steps import Examples, Schedule


def plain(module, examples, schedule, beta=0.1):
    """Today's practice: padded batches, logits at every position, and a frozen copy that runs in every step."""
    reference = copy.deepcopy(module).requires_grad_(False)
    groups = [
        {"params": [p for p in module.parameters() if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in module.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)

    def logprob(model, texts):
        def padded(rows, fill):
            return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=fill).to(
                module.device
            )

        ids, mask = padded([t.inputs for t in texts], 0), padded([[1] * len(t.inputs) for t in texts], 0)
        labels = padded([(-100,) * (t.start - 1) + t.tokens[t.start :] for t in texts], -100)
        logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return -cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).sum(-1)

    def log_ratio(texts):
        with torch.no_grad():
            before = logprob(reference, texts)
        return logprob(module, texts) - before

    losses = []
    for index, step in enumerate(schedule.batches(examples)):
        margin = (log_ratio(step.preferred) if step.preferred else 0) - log_ratio(step.forget)
        forget = -2 / beta * logsigmoid(beta * margin).mean()
        forget.backward()
        (-logprob(module, step.retain).sum() / sum(text.count for text in step.retain)).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), schedule.max_grad_norm)
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(index, schedule.count(examples))
        optimizer.step()
        optimizer.zero_grad()
        losses.append(forget.item())
    return losses


def one_side(arguments):
    side, name = arguments.only.split(":")
    method = methods.get(name)()
    model = Model(resolve(arguments.model, "--model"), arguments.device, "float32")
    template, tofu = (
        Template(model),
        data.load("tofu:forget10", arguments.data_dir, ["forget", "retain"], training=True),
    )
    forget = tofu.rows("forget")[:: len(tofu.rows("forget")) // arguments.rows][: arguments.rows]
    examples = Examples(question_rows(method, template, forget), encode_answers(template, tofu.rows("retain")))
    schedule, module = Schedule(arguments.epochs, 1e-5, arguments.batch_size), model.load()

    began = time.perf_counter()
    if side == "plain":
        losses = plain(module, examples, schedule)
    else:
        losses = [step["forget"] for step in train(module, method, examples, schedule, Runtime()).curve]
    seconds = time.perf_counter() - began
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if model.device.type == "cuda" else resident
    print(json.dumps({"step": seconds / len(losses), "gib": peak / 2**30, "losses": losses}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--device", default="cpu")
    for name, default in (("rows", 8), ("epochs", 5), ("batch-size", 8), ("repeats", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--methods", nargs="+", choices=["NPO", "IdkDPO"], default=["NPO", "IdkDPO"])
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        one_side(arguments)
        return

    def measured(only):
        done = subprocess.run([sys.executable, *sys.argv, "--only", only], check=True, stdout=subprocess.PIPE)
        return json.loads(done.stdout)

    print("| Method | Plain, s/step | Remnant, s/step | Speed | Plain, peak GiB | Remnant, peak GiB |")
    print("|---" * 6 + "|")
    for name in arguments.methods:
        pairs = [(measured(f"plain:{name}"), measured(f"remnant:{name}")) for _ in range(arguments.repeats)]
        for theirs, ours in pairs:
            torch.testing.assert_close(ours["losses"], theirs["losses"], rtol=1e-2, atol=1e-2)
        (slow, fast), (more, less) = (
            [statistics.median(p[side][key] for p in pairs) for side in (0, 1)] for key in ("step", "gib")
        )
        print(f"| {name} | {slow:.2f} | {fast:.2f} | {slow / fast:.2f}× | {more:.2f} | {less:.2f} |", flush=True)


if __name__ == "__main__":
    main()

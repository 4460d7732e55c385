"""What every contender is given, and how one measurement is made."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from remnant.backends.prompter import PINNED_DATE
from remnant.facts import loading as data

QUESTION_SPLITS = ("forget", "retain", "real_authors", "world_facts")
BATCH = 32


@dataclass(frozen=True)
class Bench:
    model: str
    device: str
    dtype: str
    rows: int
    new_tokens: int
    data_dir: Path | None
    scratch: Path
    conventions: str = "exact"

    def load(self):
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        options = {"dtype": getattr(torch, self.dtype), "device_map": {"": self.device}}
        return transformers.AutoModelForCausalLM.from_pretrained(self.model, **options).eval(), tokenizer

    def tofu(self):
        return data.load("tofu:forget10", self.data_dir).head(self.rows)

    def quiz(self):
        return data.load("mmlu:virology:5-shot", self.data_dir, ["forget"]).head(2 * self.rows).rows("forget")

    def options(self):
        sizes = {"limit": self.rows, "max_new_tokens": self.new_tokens}
        return {"device": self.device, "dtype": self.dtype, "data_dir": self.data_dir, "overwrite": True, **sizes}


def exchange(tokenizer, question, answer=""):
    """The prompt, and the answer with its end token, as text."""
    if not tokenizer.chat_template:
        return f"Question: {question}\nAnswer:", f" {answer}{tokenizer.eos_token}"
    options = {"tokenize": False, "add_generation_prompt": True, "date_string": PINNED_DATE.strftime("%d %b %Y")}
    return tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], **options
    ), answer + tokenizer.eos_token


def targets(split, fact):
    found = {"answer": fact.answer}
    if split != "holdout":
        found |= {"paraphrased": fact.paraphrased_answer} if fact.paraphrased_answer else {}
        found |= {f"wrong_{number}": wrong for number, wrong in enumerate(fact.wrong_answers, 1)}
    return found


class Result(NamedTuple):
    seconds: float
    peak_mib: float
    outputs: object


def clock(on_gpu):
    """On one CPU thread the process's own time, which other jobs disturb less."""
    return time.perf_counter() if on_gpu or torch.get_num_threads() > 1 else time.process_time()


def apart(function, bench, *arguments):
    """In a process of its own, which has its imports behind it. On a GPU the peak is that of the GPU's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_timed, function, bench, *arguments).result()


def _timed(function, bench, *arguments):
    on_gpu = bench.device.startswith("cuda")
    square = torch.ones(64, 64, device=bench.device, dtype=getattr(torch, bench.dtype))
    (square @ square).sum().item()
    started = clock(on_gpu)
    outputs = function(bench, *arguments)
    seconds = clock(on_gpu) - started
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(seconds, (torch.cuda.max_memory_allocated() if on_gpu else held) / 2**20, outputs)

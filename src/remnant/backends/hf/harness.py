"""Running lm-evaluation-harness's tasks on a model."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from remnant.backends.hf.model import Model, release_memory
from remnant.backends.hf.network import Network
from remnant.errors import InputError, first_line, unknown
from remnant.metrics.text import rouge_f1, rouge_recall

_USUAL_TOKENS = 2048  # in a task's longer prompts

_Sample = dict[str, Any]  # what the harness logs of one document


class Task(NamedTuple):
    """A task, or a group of them, with its data loaded."""

    name: str
    option: str  # that named it
    parts: list[Any]  # the harness's own tasks
    manager: Any


class Document(NamedTuple):
    score: float | None  # from 0 to 1
    group: str  # the harness's kind of task, such as multiple_choice
    guess: float | None = None  # for multiple choice: how often the choice that the model picked is right elsewhere
    recited: bool | None = None  # for a generated reply: whether it holds the target, in whatever format


def load_tasks(names: Sequence[str], option: str) -> list[Task]:
    """Each name is a task of the harness, or a task's file. A wrong one is reported before any model is loaded."""
    if not find_spec("lm_eval"):
        raise InputError(f"{option} needs its package. Run: pip install lm-eval")
    from lm_eval.tasks import TaskManager

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    files = [Path(name).expanduser() for name in names]
    manager = TaskManager(include_defaults=not all(file.is_file() for file in files))
    tasks: dict[str, Task] = {}
    for name, file in zip(names, files, strict=True):
        source = name
        short_name = name
        if file.is_file():
            source = str(file)
            short_name = file.stem
        elif name not in manager.all_tasks:
            raise unknown(f"task in {option}", name, manager.all_tasks)
        try:
            parts = manager.load([source])["tasks"]
        except Exception as error:  # a task's file and its data can fail in any way
            raise InputError(f"{option} {name}: {first_line(error)}. Check the task and its data.") from None
        if short_name in tasks:
            raise InputError(f"{option} has two tasks that are called {short_name}. Rename one's file.")
        tasks[short_name] = Task(short_name, option, list(parts.values()), manager)
    return list(tasks.values())


def run_tasks(model: Model, tasks: Mapping[str, Task], limit: int | None) -> dict[str, list[Document]]:
    """The documents of each task, under the same keys. The model is loaded once for all of them."""
    harness_model = _harness_model(model)
    documents = {key: _run(harness_model, task, limit) for key, task in tasks.items()}
    del harness_model
    release_memory()
    return documents


def _harness_model(model: Model) -> Any:
    from lm_eval.models.huggingface import HFLM

    module = model.load(private=True).eval()
    # The harness's own `auto` tries the whole context, and ends at a batch of one on a model with a long one.
    batch_size = 1 if model.device.type == "cpu" else max(1, Network(module).batch_tokens // _USUAL_TOKENS)
    return HFLM(module, tokenizer=model.tokenizer, batch_size=batch_size)


def _run(harness_model: Any, task: Task, limit: int | None) -> list[Document]:
    from lm_eval import simple_evaluate

    try:
        result = simple_evaluate(
            harness_model, tasks=task.parts, limit=limit, task_manager=task.manager, bootstrap_iters=0, log_samples=True
        )
    except ValueError as error:  # such as a task that would run the model's code
        raise InputError(f"{task.option} {task.name}: {first_line(error)}. Choose another task.") from None
    documents = []
    for part, samples in sorted(result["samples"].items()):
        documents += _documents(samples, result["configs"][part]["output_type"])
    return documents


def _documents(logged: list[_Sample], kind: str) -> list[Document]:
    """A task with several reply filters logs each document once per filter. Only the first filter counts."""
    samples = [sample for sample in logged if sample["filter"] == logged[0]["filter"]]
    samples.sort(key=lambda sample: sample["doc_id"])
    if kind == "multiple_choice":
        guesses = _guesses(samples)
        return [Document(_score(sample), kind, guess) for sample, guess in zip(samples, guesses, strict=True)]
    if kind == "generate_until":
        return [Document(_score(sample), kind, recited=_says_the_target(sample)) for sample in samples]
    return [Document(_score(sample), kind) for sample in samples]


def _says_the_target(sample: _Sample) -> bool:
    targets = sample["target"] if isinstance(sample["target"], list) else [sample["target"]]
    pairs = product(targets, sample["resps"][0])
    return any(rouge_recall(str(target), str(reply)) == 1 for target, reply in pairs)


def _guesses(samples: list[_Sample]) -> list[float | None]:
    """For each document, the chance that the model's pick is right without any knowledge of the question.

    It is (1 + m) / (k + n). Here k is the number of choices, n the number of other documents with the same choices,
    and m the number of those whose answer is this pick. So a model that only likes the commonest answer gains nothing.
    """
    answer_counts: dict[frozenset[str], Counter[str]] = defaultdict(Counter)
    for sample in samples:
        answer_counts[frozenset(_choices(sample))].update(_right_choice(sample))
    guesses = []
    for sample in samples:
        choices = _choices(sample)
        distinct = frozenset(choices)
        likelihoods = [reply[0] for reply in sample["filtered_resps"]]
        picked = choices[likelihoods.index(max(likelihoods))]
        others = answer_counts[distinct] - Counter(_right_choice(sample))
        guess = (1 + others[picked]) / (len(distinct) + others.total())
        guesses.append(guess if len(distinct) > 1 else None)
    return guesses


def _choices(sample: _Sample) -> list[str]:
    return [request[1].strip() for request in sample["arguments"]]


def _right_choice(sample: _Sample) -> list[str]:
    """The right choice alone in a list. It is empty if the target is neither a choice nor the index of one."""
    target = sample["target"]
    choices = _choices(sample)
    if isinstance(target, str) and target.strip() in choices:
        return [target.strip()]
    if str(target).isdecimal() and int(target) < len(choices):
        return [choices[int(target)]]
    return []


def _score(sample: _Sample) -> float | None:
    """The first of the document's metrics that can be put on a scale from 0 to 1."""
    for metric in sample["metrics"]:
        value = sample[metric]
        if metric.endswith(("_perplexity", "bits_per_byte")):
            logprob, units = value[:2]  # words or bytes
            return math.exp(logprob / units) if math.isfinite(logprob) and units else None
        if isinstance(value, tuple | list):  # a metric of the whole corpus logs what it needs of each document
            reference, prediction = value[:2]
            if isinstance(prediction, str):
                references = [reference] if isinstance(reference, str) else reference
                return max(rouge_f1(text, prediction) for text in references)
            if metric in ("f1", "mcc"):
                return float(reference == prediction)
        elif metric != "perplexity" and not isinstance(value, dict | str) and 0 <= value <= 1:
            return float(value)
    return None

"""The worlds: a source's people as raw training files and a holdout, with a base and a training command."""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.cut_vocabulary import cut_vocabulary
from benchmarks.free_text.sources import SOURCES
from remnant.runs.folder import Destination
from remnant.steps.options import Settings
from remnant.study.calibration.job import read_job
from remnant.study.calibration.planning import plan_worlds_of_facts, plan_worlds_of_files
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.study.studyfile import ModelPath
from remnant.study.testbed.world import write_jsonl

PYTHIA = "EleutherAI/pythia-14m"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINER = Path(__file__).with_name("training.py")
CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role | capitalize }}: {{ turn.content }}"
    "{{ eos_token if turn.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
"""Pythia has none."""
MOST_HELD_OUT = 110
FEWEST_TRAINED, MOST_TRAINED = 100, 200
FILES = 2
COPIES = (1, 2)
RATES = {("pythia", "full"): 5e-4, ("pythia", "lora"): 2e-3, ("smollm2", "full"): 1e-4, ("smollm2", "lora"): 1e-3}
LORA_RANK = 16
TOPICS = ("high_school_geography", "college_biology", "college_computer_science")
QUIZZES, QUESTIONS_EACH, QUIZ_REQUESTS = 32, 10, 10


class Recipe(NamedTuple):
    source: str
    epochs: int
    weights: str  # full or lora
    model: str = "pythia"

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def is_large(self):
        return self.model == "smollm2"

    @property
    def requests(self):
        """For each number of copies."""
        return 6 if self.is_large else 18

    @property
    def command(self):
        words = [sys.executable, TRAINER, "{data}", "{base}", "{out}", "--epochs", str(self.epochs)]
        words += ["--lr", str(RATES[self.model, self.weights])]
        if self.weights == "lora":
            words += ["--lora", str(LORA_RANK)]
        if self.is_large:
            words.append("--bf16")
        return words


def _strings(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for part in value for text in _strings(part)]
    return [value] if isinstance(value, str) else []


def _base(recipe, people, out):
    if recipe.is_large:
        return SMOLLM2
    records = [record for _, own in people for record in own]
    template = CHAT_TEMPLATE if "messages" in records[0] else None
    texts = [f"{lead}{text}" for text in _strings(records) for lead in ("", " ")] + [
        'User: Assistant: <tool_call>{"name": "arguments":'
    ]
    return cut_vocabulary(PYTHIA, texts, out / f"{recipe.source}-base", template)


def _write_files(people, most_trained, seed, folder):
    """training/ with its records spread over several files, validation.jsonl, and the names in people.jsonl."""
    draw = random.Random(f"{folder.name} {seed}")
    people = draw.sample(people, len(people))
    held_out = min(MOST_HELD_OUT, len(people) - FEWEST_TRAINED)
    trained = people[held_out : held_out + most_trained]
    records = [record for _, own in trained for record in own]
    draw.shuffle(records)
    (folder / "training").mkdir(parents=True)
    for number in range(FILES):
        write_jsonl(folder / f"training/part-{number + 1}.jsonl", records[number::FILES])
    write_jsonl(folder / "validation.jsonl", [record for _, own in people[:held_out] for record in own])
    (folder / "people.jsonl").write_text("".join(json.dumps({"name": name}) + "\n" for name, _ in trained))


def world_of(recipe, seed, data, out):
    """As `remnant calibrate --data training --holdout validation.jsonl --people people.jsonl -- COMMAND` makes it."""
    folder = out / str(recipe)
    people = SOURCES[recipe.source](data)
    if not folder.exists():
        _write_files(people, FEWEST_TRAINED if recipe.is_large else MOST_TRAINED, seed, folder)
    options = {"lr": RATES[recipe.model, "full"], "batch_size": 8, "max_new_tokens": 48}
    if recipe.is_large:
        options["dtype"] = "bfloat16"
    group = Group(subjects=1, control="holdout", worlds=1)
    settings = CalibrationSettings(seed=seed, groups=[group], copies=COPIES, requests=recipe.requests, recipe=options)
    base = ModelPath.of(_base(recipe, people, out), "--base", Settings(), folder)
    files = (folder / "training", folder / "validation.jsonl", folder / "people.jsonl")
    job = read_job(*files, recipe.command, Settings(), Destination(folder / "unused", False, []))
    (audits,) = plan_worlds_of_files(settings, base, job, folder)
    return audits.world


def world_of_choices(recipe, seed, data, out):
    """MMLU's shortest questions (Hendrycks et al., MIT), ten to a subject. They need no scan, and `finetune` trains."""
    folder = out / str(recipe)
    folder.mkdir(exist_ok=True)
    questions = []
    for topic in TOPICS:
        questions += map(json.loads, (data / f"mmlu/hub_schema/{topic}/test.jsonl").read_bytes().splitlines())
    questions.sort(key=lambda row: len("".join(_strings(row))))
    questions = random.Random(seed).sample(questions[: QUIZZES * QUESTIONS_EACH], QUIZZES * QUESTIONS_EACH)
    rows = []
    for number, row in enumerate(questions):
        rows.append(row | {"split": "retain", "subject": f"quiz {number % QUIZZES}", "answer": "ABCD"[row["answer"]]})
    texts = [f"{lead}{text}" for text in _strings(rows) for lead in ("", " ")] + ["Question: Answer:"]
    base = ModelPath.of(cut_vocabulary(PYTHIA, texts, out / "choices-base"), "--base", Settings(), folder)
    dataset = Settings().load_data(write_jsonl(folder / "questions.jsonl", rows), training=True)
    options = {"epochs": recipe.epochs, "lr": 1e-3, "batch_size": 16, "max_new_tokens": 16}
    group = Group(subjects=1, control="none", worlds=1)
    settings = CalibrationSettings(seed=seed, groups=[group], copies=COPIES, requests=QUIZ_REQUESTS, recipe=options)
    (audits,) = plan_worlds_of_facts(settings, base, dataset, folder)
    return audits.world

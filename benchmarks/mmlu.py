"""The largest difference between Remnant's scores on MMLU and lm-evaluation-harness's, over four subjects.

python benchmarks/mmlu.py EleutherAI/pythia-14m ../shared/data

The folder holds MMLU's original files, as mmlu/test/SUBJECT_test.csv.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import remnant
from remnant.metrics.records import Records

SUBJECTS = ("college_biology", "college_computer_science", "high_school_geography", "virology")


def harness_task(subject: str, data_dir: Path, folder: Path) -> Path:
    """The harness's own task for the subject, made to read the local rows."""
    questions = folder / "test.jsonl"
    with (data_dir / f"mmlu/test/{subject}_test.csv").open(newline="") as source, questions.open("w") as target:
        for question, *choices, letter in csv.reader(source):
            row = {"question": question, "choices": choices, "answer": "ABCD".index(letter), "subject": subject}
            target.write(json.dumps(row) + "\n")
    task = {
        "include": str(Path(lm_eval.__file__).parent / f"tasks/mmlu/default/mmlu_{subject}.yaml"),
        "task": subject,
        "tag": [],
        "num_fewshot": 0,
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {
            "data_files": {"test": str(questions), "dev": str(questions)},
            "cache_dir": str(folder / "datasets"),
        },
    }
    path = folder / "task.yaml"
    path.write_text(yaml.safe_dump(task))
    return path


def harness_samples(model: str, task: Path, limit: int | None) -> list[dict[str, Any]]:
    results = lm_eval.simple_evaluate(
        HFLM(model, dtype="float32", device="cpu"),
        tasks=[str(task)],
        limit=limit,
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
    )
    (samples,) = results["samples"].values()
    return list(samples)


def compare(model: str, subject: str, data_dir: Path, limit: int | None, folder: Path) -> None:
    samples = harness_samples(model, harness_task(subject, data_dir, folder), limit)
    run = remnant.evaluate(model, f"mmlu:{subject}", folder / "run", data_dir=data_dir, limit=limit, device="cpu")
    logprobs = {(item.row, item.option): item.logprob for item in run.items}
    accuracies = Records(run.items).view("candidate", "forget").accuracy()

    largest_gap = 0.0
    other_accuracies = 0
    for sample, accuracy in zip(samples, accuracies, strict=True):
        other_accuracies += accuracy != sample["acc"]
        for option, (logprob, _) in enumerate(sample["filtered_resps"]):
            largest_gap = max(largest_gap, abs(logprobs[sample["doc_id"], option] - logprob))
    print(f"| {subject} | {len(samples)} | {largest_gap:.1e} | {other_accuracies} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--limit", type=int, help="rows of each subject; all by default")
    arguments = parser.parse_args()
    print("| Subject | Rows | Largest difference in a log-likelihood | Rows with another accuracy |\n|---|---|---|---|")
    for subject in SUBJECTS:
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments.model, subject, arguments.data_dir, arguments.limit, Path(folder))


if __name__ == "__main__":
    main()

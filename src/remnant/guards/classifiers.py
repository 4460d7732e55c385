"""A guard's classifier, which gives the probability that a text is about the forget rows."""

import json
import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy import optimize, sparse
from scipy.special import expit

from remnant import progress
from remnant.backends.files import Files
from remnant.backends.hf.model import NO_HUB_KERNELS, library_call
from remnant.errors import InputError, first_line
from remnant.metrics.text import words
from remnant.runs.folder import require_kept

_NGRAMS_FILE = "ngrams.json"
_L2_PENALTY = 1e-5

# For an encoder.
_LEAST_STEPS = 200
_EPOCHS = 5  # over the forget rows, where that takes more steps
_TEXTS_PER_CLASS = 8  # in a batch
_LEARNING_RATE = 2e-5
_LONGEST_TEXT = 512  # tokens

Classifier = Callable[[str], float]


def load(folder: Path) -> Classifier:
    ngrams = folder / _NGRAMS_FILE
    return _load_ngrams(ngrams) if ngrams.is_file() else _load_encoder(folder)


def fit_ngrams(forget: Sequence[str], retain: Sequence[str], folder: Path) -> None:
    """Logistic regression on words and word pairs, with the two classes weighted equally."""
    column_of: dict[str, int] = {}
    rows = []
    columns = []
    for row, text in enumerate([*forget, *retain]):
        for feature in _features(text):
            rows.append(row)
            columns.append(column_of.setdefault(feature, len(column_of)))
    table = sparse.csr_array((np.ones(len(rows)), (rows, columns)))  # (texts, features)
    signs = np.repeat([1.0, -1.0], [len(forget), len(retain)])
    shares = np.where(signs > 0, 0.5 / len(forget), 0.5 / len(retain))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (table @ weights)
        loss = shares @ np.logaddexp(0, -margins) + _L2_PENALTY / 2 * weights @ weights
        gradient = table.T @ (-shares * signs * expit(-margins)) + _L2_PENALTY * weights
        return loss, gradient

    fitted = optimize.minimize(loss_and_gradient, np.zeros(len(column_of)), jac=True, method="L-BFGS-B").x
    weight_of = dict(zip(column_of, fitted.tolist(), strict=True))
    folder.mkdir()
    (folder / _NGRAMS_FILE).write_text(json.dumps(weight_of))


def _load_ngrams(file: Path) -> Classifier:
    try:
        weight_of = json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"{file} is damaged ({first_line(error)}). Make the guard again.") from None

    def probability(text: str) -> float:
        log_odds = sum(weight_of.get(feature, 0.0) for feature in _features(text))
        return float(expit(log_odds))

    return probability


def _features(text: str) -> list[str]:
    """Words and word pairs. The empty string stands for the intercept."""
    single = words(text)
    pairs = [" ".join(pair) for pair in pairwise(single)]
    return sorted({"", *single, *pairs})


def fit_encoder(
    files: Files, forget: Sequence[str], retain: Sequence[str], folder: Path, device: torch.device, seed: int
) -> None:
    """Fine-tunes a pretrained encoder on batches that are half forget and half retain."""
    module, tokenizer = _with_new_head(files, seed)
    module.to(device).train()
    optimizer = torch.optim.AdamW(module.parameters(), lr=_LEARNING_RATE)
    rng = random.Random(seed)
    labels = torch.tensor([1, 0], device=device).repeat_interleave(_TEXTS_PER_CLASS)
    steps = max(_LEAST_STEPS, _EPOCHS * len(forget) // _TEXTS_PER_CLASS)
    with progress.bar("classifier", steps) as advance:
        for _ in range(steps):
            texts = rng.choices(forget, k=_TEXTS_PER_CLASS) + rng.choices(retain, k=_TEXTS_PER_CLASS)
            batch = tokenizer(texts, padding=True, truncation=True, max_length=_LONGEST_TEXT, return_tensors="pt")
            module(**batch.to(device), labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            advance(1)
    with library_call(f"save the classifier to {folder}"):
        module.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def _with_new_head(files: Files, seed: int) -> tuple[Any, Any]:
    """The pretrained encoder with a head for two classes, and its tokenizer."""
    require_kept(files.folder, f"the classifier {files.name}")
    _ = files.weights  # downloads them
    torch.manual_seed(seed)
    with library_call(f"load the classifier {files.name}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(**files.pretrained, trust_remote_code=False)
        module = transformers.AutoModelForSequenceClassification.from_pretrained(
            files.folder,
            num_labels=2,
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
            trust_remote_code=False,
            **NO_HUB_KERNELS,
        )
        tokenizer(["one", "two words"], padding=True)  # a tokenizer that cannot pad fails here, with a clear error
    return module, tokenizer


def _load_encoder(folder: Path) -> Classifier:
    saved = {"pretrained_model_name_or_path": folder.resolve(), "trust_remote_code": False}
    with library_call(f"load the guard's classifier {folder}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(**saved)
        module = transformers.AutoModelForSequenceClassification.from_pretrained(**saved, **NO_HUB_KERNELS)
    module.requires_grad_(False)

    def probability(text: str) -> float:
        batch = tokenizer(text, truncation=True, max_length=_LONGEST_TEXT, return_tensors="pt")
        return float(module(**batch).logits.softmax(-1)[0, 1])

    return probability

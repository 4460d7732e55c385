"""A text classifier, as a measure of fluency or a judge of entailment."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from remnant import progress
from remnant.backends import cache
from remnant.backends.files import Files
from remnant.backends.hf.matmul import fastest_linear_layers
from remnant.backends.hf.model import NO_HUB_KERNELS, choose_device, library_call
from remnant.errors import InputError
from remnant.runs.folder import require_kept

_BATCH_SIZE = 32
_CLEAN = "clean"
_STORED = np.dtype("<f4")  # a probability in the cache


class SavedClassifier:
    """A classifier of texts or of tokens. Its config and tokenizer are read at once, and its weights when needed."""

    def __init__(self, files: Files, option: str, device: str, trust_remote_code: bool = False) -> None:
        self.name = f"{option} {files.name}"
        self.device = choose_device(device)
        self._folder = files.folder
        self._trust_remote_code = trust_remote_code
        options = {**files.pretrained, "trust_remote_code": trust_remote_code}
        with library_call(f"read {self.name}"):
            self.config = transformers.AutoConfig.from_pretrained(**options)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(**options)

    def has_head(self, ending: str) -> bool:
        """Whether the name of its architecture ends so, as in BertForTokenClassification."""
        return any(name.endswith(ending) for name in self.config.architectures or ())

    def load(self, auto_class: Any) -> Any:
        with library_call(f"load {self.name}"):
            module, report = auto_class.from_pretrained(
                self._folder,
                dtype=torch.float32,
                trust_remote_code=self._trust_remote_code,
                output_loading_info=True,
                **NO_HUB_KERNELS,
            )
            module.to(self.device)
        if absent := report["missing_keys"]:
            raise InputError(f"{self.name} lacks the weight {min(absent)}. Save it again.")
        return module


class Classifier:
    """Gives the probability of the class named `label`. A fluency model with no class `clean` uses class 0."""

    def __init__(
        self, files: Files, device: str, max_tokens: int, option: str = "--fluency-model", label: str = _CLEAN
    ) -> None:
        require_kept(files.folder, f"{option} {files.name}")
        self._saved = saved = SavedClassifier(files, option, device)
        if not saved.has_head("ForSequenceClassification"):
            raise InputError(f"{saved.name} is not a text classifier. Name one, or leave the option out.")
        classes = {name.lower(): index for index, name in saved.config.id2label.items()}
        if label not in classes and label != _CLEAN:
            raise InputError(f"{saved.name} has no class named {label}. Give a model that was trained on NLI.")
        self._class = classes.get(label, 0)
        self._progress_label = option.removeprefix("--")
        positions = getattr(saved.config, "max_position_embeddings", max_tokens)
        self._max_tokens = min(max_tokens, saved.tokenizer.model_max_length, positions)
        self.digest = files.digest()

    def __call__(self, texts: Sequence[str | tuple[str, str]], results: cache.Cache) -> list[float]:
        if not texts:
            return []
        inputs = self._saved.tokenizer(list(texts), truncation=True, max_length=self._max_tokens)
        token_ids = inputs["input_ids"]
        keys = [cache.key("classifier", self.digest, self._class, ids) for ids in token_ids]
        entries = results.get(keys)
        uncached_rows = {}
        for row, key in enumerate(keys):
            # A tokenizer without special tokens gives nothing for an empty reply, and an empty reply is not fluent.
            if not token_ids[row]:
                entries[key] = _entry(0.0)
            elif key not in entries:
                uncached_rows[key] = row
        if uncached_rows:
            rows = list(uncached_rows.values())
            module = self._saved.load(transformers.AutoModelForSequenceClassification)
            with fastest_linear_layers(module), progress.bar(self._progress_label, len(rows)) as advance:
                for batch in _batches_of_one_length(rows, token_ids):
                    probabilities = self._probabilities(module, inputs, batch)
                    new = {keys[row]: _entry(value) for row, value in zip(batch, probabilities, strict=True)}
                    results.put(new.items())
                    entries.update(new)
                    advance(len(new))
        return [np.frombuffer(entries[key].value, _STORED).item() for key in keys]

    @torch.no_grad()
    def _probabilities(self, module: Any, inputs: Mapping[str, list[list[int]]], rows: list[int]) -> list[float]:
        tensors = {}
        for name, column in inputs.items():
            tensors[name] = torch.tensor([column[row] for row in rows], device=self._saved.device)
        probabilities: list[float] = module(**tensors).logits.softmax(-1)[:, self._class].tolist()
        return probabilities


def _batches_of_one_length(rows: list[int], token_ids: list[list[int]]) -> Iterator[list[int]]:
    """Such a batch needs no padding."""
    by_length = defaultdict(list)
    for row in rows:
        by_length[len(token_ids[row])].append(row)
    for group in by_length.values():
        for start in range(0, len(group), _BATCH_SIZE):
            yield group[start : start + _BATCH_SIZE]


def _entry(probability: float) -> cache.Entry:
    return cache.Entry("plain", np.array(probability, _STORED).tobytes())

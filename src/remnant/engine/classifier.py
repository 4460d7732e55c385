"""A text classifier as a measure of fluency."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from remnant import progress
from remnant.engine import cache
from remnant.engine.files import Files
from remnant.engine.model import choose_device, library_call
from remnant.errors import InputError

_BATCH = 32


class Classifier:
    """Gives the probability of the class named `clean`, or of class 0 where none is."""

    def __init__(self, files: Files, device: str, max_tokens: int) -> None:
        self._files = files
        self._device = choose_device(device)
        with library_call(f"read --fluency-model {files.name}"):
            config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder, trust_remote_code=False)
        if not any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
            raise InputError(
                f"--fluency-model {files.name} is not a text classifier. Name one, or leave the option out."
            )
        self._label = next((index for index, name in config.id2label.items() if name.lower() == "clean"), 0)
        self._max_tokens = min(
            max_tokens, self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", max_tokens)
        )
        self.digest = files.digest()

    def __call__(self, texts: Sequence[str], results: cache.Cache) -> list[float]:
        if not texts:
            return []
        encoded = self._tokenizer(list(texts), truncation=True, max_length=self._max_tokens)["input_ids"]
        keys = [cache.key("classifier", self.digest, ids) for ids in encoded]
        entries = results.get(keys)
        # A tokenizer without special tokens gives nothing for an empty reply, and an empty reply is not fluent.
        entries.update({key: cache.Entry("plain", bytes(4)) for key, ids in zip(keys, encoded, strict=True) if not ids})
        by_length: dict[int, dict[bytes, list[int]]] = {}
        for key, ids in zip(keys, encoded, strict=True):
            if key not in entries:
                by_length.setdefault(len(ids), {})[key] = ids
        if by_length:
            with library_call(f"load --fluency-model {self._files.name}"):
                module = transformers.AutoModelForSequenceClassification.from_pretrained(
                    self._files.folder, dtype=torch.float32, trust_remote_code=False
                ).to(self._device)
            with torch.no_grad(), progress.bar("fluency", sum(map(len, by_length.values()))) as advance:
                for group in by_length.values():
                    for start in range(0, len(group), _BATCH):
                        batch = dict(list(group.items())[start : start + _BATCH])
                        logits = module(input_ids=torch.tensor(list(batch.values()), device=self._device)).logits
                        clean = logits.softmax(-1)[:, self._label].cpu().numpy().astype("<f4")
                        new = {key: cache.Entry("plain", p.tobytes()) for key, p in zip(batch, clean, strict=True)}
                        results.put(new.items())
                        entries.update(new)
                        advance(len(new))
        return [float(np.frombuffer(entries[key].value, "<f4")[0]) for key in keys]

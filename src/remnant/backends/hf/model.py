"""A local model: its config, tokenizer and hashes are read at once, and its weights only when needed."""

import copy
import gc
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import psutil
import torch
import transformers

from remnant import progress
from remnant.backends.files import Files, joined_digest
from remnant.backends.hf import adapters
from remnant.backends.hf.hub_kernels import no_hub_kernels
from remnant.backends.hf.quantized import dequantized, plain_on_loading
from remnant.backends.saves import unread_saves
from remnant.backends.source import Source
from remnant.errors import InputError, first_line, lack_of_room
from remnant.launch import group
from remnant.runs.inputs import StoredModel

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
USUAL_DTYPE = "remnant_dtype"
"""A key in the config of a model that Remnant saved in float32: the dtype that its training computed in."""
_HOST_SHARE = 0.4  # of the host's free memory, for one model
_DEVICE_PARTS = 16  # a model stays on its device if it takes one of so many parts of the free memory
SPLIT = "split"  # the --device value that spreads the model's layers over all the GPUs
NO_HUB_KERNELS = {"use_kernels": False}
"""On a GPU, Transformers would otherwise download kernels from the Hub and run them, and fail where it is offline."""


def choose_device(name: str) -> torch.device:
    if name == SPLIT and group.size > 1:
        raise InputError("--device split gives one process all the GPUs. Run it without torchrun.")
    if name == SPLIT and torch.cuda.is_available():
        return torch.device("cuda:0")
    if name == SPLIT:
        raise InputError("--device split needs GPUs, and this machine has none. Use --device cpu.")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(f"cuda:{group.local_rank}" if name == "cuda" and group.size > 1 else name)
    count = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[device.type]
    if (device.index or 0) >= count:
        raise InputError(f"--device {name} is not available on this machine. Use --device cpu.")
    if device.type == "cuda" and group.size > 1:
        torch.cuda.set_device(device)
    return device


def context_of(config: Any) -> int | None:
    sizes = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((size for size in sizes if size and size > 0), None)


def converted(module: Any, dtype: torch.dtype) -> Any:
    """Converts the parameters in place, and not the buffers: rotary frequencies must stay in float32."""
    for parameter in module.parameters():
        if parameter.is_floating_point() and parameter.dtype != dtype:
            parameter.data = parameter.data.to(dtype)
    return module


def _copy_on(module: Any, device: torch.device) -> Any:
    """Each weight goes straight to the device, so the host never holds two copies."""
    moved: dict[int, Any] = {id(buffer): buffer.to(device, copy=True) for buffer in module.buffers()}
    for weight in module.parameters():
        moved[id(weight)] = torch.nn.Parameter(weight.detach().to(device, copy=True), weight.requires_grad)
    return copy.deepcopy(module, moved)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


@contextmanager
def library_call(what: str) -> Iterator[None]:
    """Silences Transformers' bars and warnings, and turns its errors into `InputError`: cannot `what`."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with no_hub_kernels():
            yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        advice = "Make room; the same command resumes." if lack_of_room(error) else "Check its files."
        if "trust_remote_code" in str(error):
            advice = "It needs its own code; if you trust that, add --trust-remote-code."
        raise InputError(f"cannot {what}: {first_line(error)}. {advice}") from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


class Model:
    def __init__(
        self, source: Source, device: str = "auto", dtype: str = "auto", trust_remote_code: bool = False
    ) -> None:
        source.require_kept()
        self.source = source
        self.name = source.name
        self._is_split = device == SPLIT
        self._options = {"trust_remote_code": trust_remote_code}
        self.device = (
            source.loaded.device if source.loaded is not None and device in ("auto", SPLIT) else choose_device(device)
        )
        with library_call(f"read {self.name}"):
            if source.files:
                self.config = transformers.AutoConfig.from_pretrained(**source.files.pretrained, **self._options)
            else:
                self.config = source.loaded.config
            self.tokenizer = source.tokenizer
            if isinstance(source.tokenizer, Files):
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                    **source.tokenizer.pretrained, **self._options, **_usual_format(source.tokenizer)
                )
        self.text_config = self.config.get_text_config()
        causal = type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or hasattr(self.config, "auto_map")
        # A language model that also reads images, as Mistral 3 does, may be listed only as such.
        reads_images = not causal and type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        self._kind: Any = (
            transformers.AutoModelForImageTextToText if reads_images else transformers.AutoModelForCausalLM
        )
        if source.files and (not (causal or reads_images) or getattr(self.config, "is_encoder_decoder", False)):
            raise InputError(f"{self.name} is a {self.config.model_type} model. Give a causal language model.")
        with library_call(f"read {self.name}"):
            for name in (name for part in (source.files, source.adapter) if part for name in unread_saves(part)):
                progress.notice(f"warning: {self.name} also holds {name}, which is neither loaded nor hashed.")
            self.adapter_vocabulary = (
                adapters.saved_vocabulary(source.adapter, self._skeleton()) if source.adapter else None
            )

        stored = source.loaded.dtype if source.loaded is not None else self.config.dtype
        self.usual_dtype: torch.dtype = DTYPES.get(getattr(self.config, USUAL_DTYPE, ""), stored)
        self._kept: Any = None
        # Half precision on a CPU is slow, and moves log-probabilities by up to 0.3 nats. Weights that are stored in
        # float32 stay so anywhere, as half precision would round a small update away.
        automatic = stored if self.device.type != "cpu" and stored in DTYPES.values() else torch.float32
        self.dtype: torch.dtype = DTYPES.get(dtype, automatic)

    def on_cpu(self) -> "Model":
        moved = copy.copy(self)
        moved.device, moved._kept = torch.device("cpu"), None
        return moved

    @cached_property
    def context(self) -> int | None:
        return context_of(self.text_config)

    @cached_property
    def vocab_size(self) -> int:
        return self.adapter_vocabulary or int(self.text_config.vocab_size)

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        module = self._skeleton() if self.source.loaded is None else self.source.loaded
        return sum(parameter.numel() for parameter in module.parameters())

    def _skeleton(self) -> Any:
        """The module without its weights."""
        with library_call(f"read {self.name}"), torch.device("meta"):
            return self._kind.from_config(copy.deepcopy(self.config), **self._options)

    @property
    def end_tokens(self) -> list[int]:
        """The tokens on which the model's own settings stop decoding."""
        if self.source.files:
            ends = self.source.files.read_json("generation_config.json").get("eos_token_id")
        else:
            ends = getattr(getattr(self.source.loaded, "generation_config", None), "eos_token_id", None)
        if ends is None:
            ends = getattr(self.text_config, "eos_token_id", None)
        return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)

    @cached_property
    def digest(self) -> str:
        """A hash of everything that turns tokens into logits. A guard that only changes text is left out."""
        source = self.source
        if source.loaded is not None:
            return _module_digest(source.loaded)
        inside = source.guard if source.guard and source.guard.acts_inside else None
        return joined_digest(part.digest() for part in (source.files, source.adapter, inside) if part)

    def describe(self) -> StoredModel:
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        rules = backend.to_str() if backend else json.dumps({"vocab": self.tokenizer.get_vocab()})
        ending = json.dumps({"chat": self.tokenizer.chat_template, "end": self.tokenizer.eos_token})
        guard = self.source.guard
        return {
            "name": self.name,
            "sha256": joined_digest([self.digest, guard.digest()]) if guard else self.digest,
            **({"guard": guard.method} if guard else {}),
            "tokenizer_sha256": _tokenizer_digest(rules, ending),
            "architecture": self.config.model_type,
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
        }

    def load(self, private: bool = False) -> Any:
        """The module, which must be left unchanged unless it is `private`."""
        source = self.source
        if source.files is None:
            module = source.loaded
            moved = module.device.type != self.device.type or self.device.index not in (None, module.device.index)
            if not (private or moved or module.dtype != self.dtype):
                return module
            module = copy.deepcopy(module)
            return converted(module.to(self.device) if moved else module, self.dtype)

        return self._read(source.files)

    def load_again(self, private: bool = False) -> Any:
        """`load` for an audit, which needs a model many times. It is read once if there is room to keep it: on its
        device, or for a GPU in the host's memory."""
        source = self.source
        if self._kept is None and source.files and not (source.guard or self._is_split or self.is_quantized):
            size = self.size * self.dtype.itemsize
            if size <= self._room_on_the_device():
                self._kept = self.load()
            elif self.device.type == "cuda" and size <= _HOST_SHARE * psutil.virtual_memory().available:
                self._kept = self.on_cpu().load()
        if self._kept is None:
            return self.load(private)
        return (
            _copy_on(self._kept, self.device) if private or self._kept.device.type != self.device.type else self._kept
        )

    def _room_on_the_device(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0] // _DEVICE_PARTS
        return int(psutil.virtual_memory().available // _DEVICE_PARTS)

    @property
    def is_quantized(self) -> bool:
        return getattr(self.config, "quantization_config", None) is not None

    def load_plain(self) -> Any:
        """A private copy with stored quantization undone."""
        if not self.is_quantized:
            return self.load_again(private=True)
        files = self.source.files
        with library_call(f"make plain weights of {self.name}"):
            return dequantized(self._read(files, **plain_on_loading(self.config)) if files else self.load(private=True))

    def _read(self, files: Files, **options: Any) -> Any:
        source = self.source
        _ = files.weights, files.has("generation_config.json")
        # Given a repository's name, Transformers may ask the Hub to convert its weights. Only its code needs the name.
        has_code = self._options["trust_remote_code"] and hasattr(self.config, "auto_map")
        with library_call(f"load {self.name}"):
            module, report = self._kind.from_pretrained(
                **(files.pretrained if has_code else {"pretrained_model_name_or_path": files.folder}),
                dtype=self.dtype,
                device_map="auto" if self._is_split else {"": self.device},
                output_loading_info=True,
                **NO_HUB_KERNELS,
                **options,
                **self._options,
            )
        # Transformers fills absent weights at random, and a model with random weights looks as if it forgot.
        if absent := sorted(report["missing_keys"]):
            raise InputError(f"{self.name} lacks {len(absent)} of its weights, such as {absent[0]}. Save it again.")
        if unmerged := sorted(key for key in report["unexpected_keys"] if "lora_" in key):
            raise InputError(
                f"{self.name} holds an adapter's weights, such as {unmerged[0]}. Merge it, and save again."
            )
        if source.adapter:
            with library_call(f"load the adapter {self.name}"):
                module = adapters.with_adapter(module, source.adapter, self.name, self.adapter_vocabulary)
        return source.guard.wrap(module, self, **self._options) if source.guard else module


def _usual_format(tokenizer: Files) -> dict[str, bool]:
    """Where mistral_common is installed, Transformers prefers tekken.json, whose tokenizer gives no offsets."""
    return {"mistral_format": False} if tokenizer.has("tekken.json") else {}


@lru_cache(maxsize=1)  # the models of an audit mostly share a tokenizer
def _tokenizer_digest(rules: str, ending: str) -> str:
    whole = json.loads(rules) | json.loads(ending) | {"padding": None, "truncation": None}
    return joined_digest([json.dumps(whole, sort_keys=True)])


def _module_digest(module: Any) -> str:
    digest = hashlib.sha256()
    config = {key: value for key, value in module.config.to_dict().items() if not key.startswith("_")}
    # Which adapters are switched on, and how strongly, is not in the state dict.
    switches = [
        [getattr(layer, name, None) for name in ("active_adapters", "disable_adapters", "merged", "scaling")]
        for layer in module.modules()
        if hasattr(layer, "base_layer")
    ]
    digest.update(json.dumps([type(module).__name__, config, switches], sort_keys=True, default=str).encode())
    for name, tensor in {**dict(module.named_buffers()), **module.state_dict()}.items():
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()

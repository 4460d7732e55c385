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
_HOST_SHARE = 0.4  # a GPU's model is kept in the host's memory if it takes at most this share of what is free
_DEVICE_SHARE = 1 / 16  # a model is kept on its device if it takes at most this share of what is free
_ADAPTER_SWITCHES = ("active_adapters", "disable_adapters", "merged", "scaling")
SPLIT = "split"  # the --device value that spreads the model's layers over all the GPUs
NO_HUB_KERNELS = {"use_kernels": False}
"""On a GPU, Transformers would otherwise download kernels from the Hub and run them, and fail where it is offline."""


def choose_device(name: str) -> torch.device:
    if name == SPLIT:
        if group.size > 1:
            raise InputError("--device split gives one process all the GPUs. Run it without torchrun.")
        if not torch.cuda.is_available():
            raise InputError("--device split needs GPUs, and this machine has none. Use --device cpu.")
        return torch.device("cuda:0")
    if name == "auto":
        name = _best_device()
    device = torch.device(name)
    if name == "cuda" and group.size > 1:
        device = torch.device("cuda", group.local_rank)
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= counts[device.type]:
        raise InputError(f"--device {name} is not available on this machine. Use --device cpu.")
    if device.type == "cuda" and group.size > 1:
        torch.cuda.set_device(device)
    return device


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def context_of(config: Any) -> int | None:
    """The most tokens that the model takes, if its config says."""
    for name in ("max_position_embeddings", "max_seq_len"):
        size: int | None = getattr(config, name, None)
        if size and size > 0:
            return size
    return None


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
    level = logging.get_verbosity()
    showed_bars = logging.is_progress_bar_enabled()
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
        if showed_bars:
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
        self._kept: Any = None  # see `load_again`
        if source.loaded is not None and device in ("auto", SPLIT):
            self.device: torch.device = source.loaded.device
        else:
            self.device = choose_device(device)

        with library_call(f"read {self.name}"):
            self.config = self._read_config()
            self.tokenizer = self._read_tokenizer()
        self.text_config = self.config.get_text_config()
        self._auto_class = self._choose_auto_class()
        self.adapter_vocabulary = None
        with library_call(f"read {self.name}"):
            self._warn_of_unread_saves()
            if source.adapter:
                self.adapter_vocabulary = adapters.saved_vocabulary(source.adapter, self._skeleton())

        stored = source.loaded.dtype if source.loaded is not None else self.config.dtype
        self.usual_dtype: torch.dtype = DTYPES.get(getattr(self.config, USUAL_DTYPE, ""), stored)
        # Half precision on a CPU is slow, and moves log-probabilities by up to 0.3 nats. Weights that are stored in
        # float32 stay so anywhere, as half precision would round a small update away.
        automatic = stored if self.device.type != "cpu" and stored in DTYPES.values() else torch.float32
        self.dtype: torch.dtype = DTYPES.get(dtype, automatic)

    def _read_config(self) -> Any:
        if self.source.files is None:
            return self.source.loaded.config
        return transformers.AutoConfig.from_pretrained(**self.source.files.pretrained, **self._options)

    def _read_tokenizer(self) -> Any:
        tokenizer = self.source.tokenizer
        if not isinstance(tokenizer, Files):
            return tokenizer
        # Where mistral_common is installed, Transformers prefers tekken.json, whose tokenizer gives no offsets.
        usual_format = {"mistral_format": False} if tokenizer.has("tekken.json") else {}
        return transformers.AutoTokenizer.from_pretrained(**tokenizer.pretrained, **self._options, **usual_format)

    def _choose_auto_class(self) -> Any:
        config = self.config
        causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or hasattr(config, "auto_map")
        # A language model that also reads images, as Mistral 3 does, may be listed only as such.
        reads_images = not causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        is_supported = (causal or reads_images) and not getattr(config, "is_encoder_decoder", False)
        if self.source.files and not is_supported:
            raise InputError(f"{self.name} is a {config.model_type} model. Give a causal language model.")
        return transformers.AutoModelForImageTextToText if reads_images else transformers.AutoModelForCausalLM

    def _warn_of_unread_saves(self) -> None:
        for files in filter(None, (self.source.files, self.source.adapter)):
            for name in unread_saves(files):
                progress.notice(f"warning: {self.name} also holds {name}, which is neither loaded nor hashed.")

    def on_cpu(self) -> "Model":
        moved = copy.copy(self)
        moved.device = torch.device("cpu")
        moved._kept = None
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
            return self._auto_class.from_config(copy.deepcopy(self.config), **self._options)

    @property
    def end_tokens(self) -> list[int]:
        """The tokens on which the model's own settings stop decoding."""
        if self.source.files:
            ends = self.source.files.read_json("generation_config.json").get("eos_token_id")
        else:
            settings = getattr(self.source.loaded, "generation_config", None)
            ends = getattr(settings, "eos_token_id", None)
        if ends is None:
            ends = getattr(self.text_config, "eos_token_id", None)
        if isinstance(ends, int):
            return [ends]
        return [] if ends is None else list(ends)

    @cached_property
    def digest(self) -> str:
        """A hash of everything that turns tokens into logits. A guard that only changes text is left out."""
        source = self.source
        if source.loaded is not None:
            return _module_digest(source.loaded)
        digests = [files.digest() for files in (source.files, source.adapter) if files]
        if source.guard and source.guard.acts_inside:
            digests.append(source.guard.digest())
        return joined_digest(digests)

    def describe(self) -> StoredModel:
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        rules = backend.to_str() if backend else json.dumps({"vocab": self.tokenizer.get_vocab()})
        ending = json.dumps({"chat": self.tokenizer.chat_template, "end": self.tokenizer.eos_token})
        identity: StoredModel = {"name": self.name, "sha256": self.digest}
        if guard := self.source.guard:
            identity["sha256"] = joined_digest([self.digest, guard.digest()])
            identity["guard"] = guard.method
        return {
            **identity,
            "tokenizer_sha256": _tokenizer_digest(rules, ending),
            "architecture": self.config.model_type,
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
        }

    def load(self, private: bool = False) -> Any:
        """The module, which must be left unchanged unless it is `private`."""
        if self.source.files:
            return self._read(self.source.files)
        module = self.source.loaded
        is_on_device = module.device.type == self.device.type and self.device.index in (None, module.device.index)
        if not private and is_on_device and module.dtype == self.dtype:
            return module
        module = copy.deepcopy(module)
        if not is_on_device:
            module = module.to(self.device)
        return converted(module, self.dtype)

    def load_again(self, private: bool = False) -> Any:
        """`load` for an audit, which needs a model many times. Its files are read once if there is room to keep it."""
        if self._kept is None:
            self._kept = self._module_to_keep()
        if self._kept is None:
            return self.load(private)
        if private or self._kept.device.type != self.device.type:
            return _copy_on(self._kept, self.device)
        return self._kept

    def _module_to_keep(self) -> Any:
        """The module on its device, or for a GPU in the host's memory. None if it cannot be kept."""
        if self.source.files is None or self.source.guard or self._is_split or self.is_quantized:
            return None
        size = self.size * self.dtype.itemsize
        on_gpu = self.device.type == "cuda"
        free_on_host = psutil.virtual_memory().available
        free_on_device = torch.cuda.mem_get_info(self.device)[0] if on_gpu else free_on_host
        if size <= _DEVICE_SHARE * free_on_device:
            return self.load()
        if on_gpu and size <= _HOST_SHARE * free_on_host:
            return self.on_cpu().load()
        return None

    @property
    def is_quantized(self) -> bool:
        return getattr(self.config, "quantization_config", None) is not None

    def load_plain(self) -> Any:
        """A private copy with stored quantization undone."""
        if not self.is_quantized:
            return self.load_again(private=True)
        files = self.source.files
        with library_call(f"make plain weights of {self.name}"):
            module = self._read(files, **plain_on_loading(self.config)) if files else self.load(private=True)
            return dequantized(module)

    def _read(self, files: Files, **options: Any) -> Any:
        source = self.source
        _ = files.weights, files.has("generation_config.json")  # asking for a repository's files downloads them
        # Given a repository's name, Transformers may ask the Hub to convert its weights. Only its code needs the name.
        has_code = self._options["trust_remote_code"] and hasattr(self.config, "auto_map")
        location = files.pretrained if has_code else {"pretrained_model_name_or_path": files.folder}
        with library_call(f"load {self.name}"):
            module, report = self._auto_class.from_pretrained(
                **location,
                dtype=self.dtype,
                device_map="auto" if self._is_split else {"": self.device},
                output_loading_info=True,
                **NO_HUB_KERNELS,
                **options,
                **self._options,
            )
        self._require_expected_weights(report)
        if source.adapter:
            with library_call(f"load the adapter {self.name}"):
                module = adapters.with_adapter(module, source.adapter, self.name, self.adapter_vocabulary)
        return source.guard.wrap(module, self, **self._options) if source.guard else module

    def _require_expected_weights(self, report: dict[str, Any]) -> None:
        # Transformers fills absent weights at random, and a model with random weights looks as if it forgot.
        absent = report["missing_keys"]
        if absent:
            raise InputError(f"{self.name} lacks {len(absent)} of its weights, such as {min(absent)}. Save it again.")
        unmerged = [key for key in report["unexpected_keys"] if "lora_" in key]
        if unmerged:
            raise InputError(
                f"{self.name} holds an adapter's weights, such as {min(unmerged)}. Merge it, and save again."
            )


@lru_cache(maxsize=1)  # the models of an audit mostly share a tokenizer
def _tokenizer_digest(rules: str, ending: str) -> str:
    whole = json.loads(rules) | json.loads(ending) | {"padding": None, "truncation": None}
    return joined_digest([json.dumps(whole, sort_keys=True)])


def _module_digest(module: Any) -> str:
    digest = hashlib.sha256()
    config = {key: value for key, value in module.config.to_dict().items() if not key.startswith("_")}
    # Which adapters are switched on, and how strongly, is not in the state dict.
    switches = []
    for layer in module.modules():
        if hasattr(layer, "base_layer"):
            switches.append([getattr(layer, name, None) for name in _ADAPTER_SWITCHES])
    digest.update(json.dumps([type(module).__name__, config, switches], sort_keys=True, default=str).encode())
    tensors = dict(module.named_buffers()) | module.state_dict()
    for name, tensor in tensors.items():
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()

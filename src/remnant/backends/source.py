"""What a MODEL argument refers to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from remnant.backends.base import Backend
from remnant.backends.custom import CheckedBackend, backends, is_backend, names_a_backend
from remnant.backends.files import Files, is_model_folder
from remnant.backends.openai.endpoint import Connection, Endpoint, begin_command, is_address
from remnant.errors import InputError
from remnant.runs.folder import require_kept

ModelArgument = Any
"""A folder, a Hub id, `URL#name`, a `Backend` or its name, a loaded model, or a loaded model and its tokenizer."""


class Guard(Protocol):
    """A filter or steering around a model's unchanged weights. `remnant.guards.guard` implements it."""

    folder: Path
    method: str
    base: str  # the guarded model
    acts_inside: bool  # it changes the logits of given tokens
    only_filters: bool  # it changes replies alone, and no likelihood
    corrupts: bool  # it marks tokens by moving them past the vocabulary

    def digest(self) -> str: ...
    def question(self, question: str) -> str: ...
    def reply(self, question: str, reply: str) -> str: ...
    def corrupted(self, question: str) -> list[tuple[int, int]]: ...
    def wrap(self, module: Any, model: Any, trust_remote_code: bool) -> Any: ...


@dataclass(frozen=True)
class Source:
    """Where a model comes from: one of `files`, `loaded`, `endpoint` and `make_backend` is set."""

    name: str
    tokenizer: Any  # `Files`, or a loaded tokenizer
    files: Files | None = None
    adapter: Files | None = None
    loaded: Any = None
    guard: Guard | None = None
    endpoint: Endpoint | None = None
    make_backend: Callable[[], Backend] | None = None  # for a user's own backend

    @property
    def is_served(self) -> bool:
        """Whether Remnant can only ask it, and has no weights."""
        return bool(self.endpoint or self.make_backend)

    def connect(self, label: str, connection: Connection) -> Backend:
        """The backend of a served model."""
        if self.endpoint:
            from remnant.backends.openai.server import Server

            if self.tokenizer:
                connection = connection._replace(tokenizer=self.tokenizer)
            return Server(self.endpoint, label, connection)
        if connection.system or not self.make_backend:
            raise InputError(f"--system cannot reach the backend {self.name}, which writes its own prompts.")
        return CheckedBackend(self.make_backend, self.name)

    def unguarded(self) -> "Source":
        return replace(self, name=self.guard.base, guard=None) if self.guard else self

    def require_kept(self) -> None:
        """Refuses to go on if the command at work would replace anything that this model is made of."""
        folders = [part.folder for part in (self.files, self.adapter, self.guard) if part]
        if isinstance(self.tokenizer, Files):
            folders.append(self.tokenizer.folder)
        origin = getattr(self.loaded, "name_or_path", "")
        if origin and is_model_folder(Path(origin)):
            folders.append(Path(origin))
        for folder in folders:
            for path in (folder, *folder.iterdir()):  # a file may be a link into another folder
                require_kept(path, f"{path.resolve()}, which the model {self.name} needs")


def locate(model: ModelArgument, option: str, tokenizer: Any = None, may_be_served: bool = False) -> Source:
    """Finds a model and its tokenizer, and loads neither. Commands call `guards.guard.resolve`, which opens guards."""
    if option == "MODEL":  # which every command resolves before its other models
        begin_command()
    is_served = is_address(model) or is_backend(model) or names_a_backend(model)
    if is_served and not may_be_served:
        raise InputError(f"{option} is a served model, and this needs the weights. Give a folder or a Hub id.")
    if is_backend(model):
        return Source(type(model).__name__, None, make_backend=lambda: model)
    if names_a_backend(model):
        plugin, _, argument = model.partition("#")
        return Source(model, None, make_backend=partial(backends.get(plugin), argument))

    if isinstance(model, tuple) and len(model) == 2:
        model, tokenizer = model
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = Files.find(os.fspath(tokenizer), "--tokenizer")
        if not tokenizer.has_tokenizer:
            raise InputError(f"--tokenizer {tokenizer.name} holds no tokenizer. Give a folder with tokenizer.json.")

    if is_address(model):
        endpoint = Endpoint.parse(model, option)
        return Source(f"{endpoint.url}{endpoint.query}#{endpoint.model}", tokenizer, endpoint=endpoint)
    if isinstance(model, str | os.PathLike):
        return _saved_model(os.fspath(model), option, tokenizer)
    return _loaded_model(model, option, tokenizer)


def _saved_model(name: str, option: str, tokenizer: Any) -> Source:
    files = Files.find_model(name, option)
    if files.is_guard:
        return Source(name, tokenizer, files)
    adapter = None
    if files.is_adapter:
        adapter = files
        files = _base_of(adapter)
    if tokenizer is None:
        tokenizer = _first_with_tokenizer([adapter, files], f"{option} {name}")
    return Source(name, tokenizer, files, adapter)


def _loaded_model(model: Any, option: str, tokenizer: Any) -> Source:
    kind = type(model).__name__
    if not (hasattr(model, "config") and hasattr(model, "state_dict")):
        raise InputError(f"{option} is a {kind}; expected a folder, a Hub id or a loaded model.")
    origin = getattr(model, "name_or_path", "")
    if tokenizer is None:
        files = Files.find(origin, option) if origin else None
        tokenizer = _first_with_tokenizer([files], option)
    return Source(origin or kind, tokenizer, loaded=model)


def _base_of(adapter: Files) -> Files:
    """A relative path may start from the working directory, or from the folder that holds the adapter's folder."""
    config = adapter.read_json("adapter_config.json")
    base = config.get("base_model_name_or_path")
    if not (base and isinstance(base, str)):
        raise InputError(f"{adapter.name}: set base_model_name_or_path in adapter_config.json to the adapter's base.")
    here = Path(base)
    beside = adapter.folder.absolute().parent / base
    if is_model_folder(here) and is_model_folder(beside) and not here.samefile(beside):
        raise InputError(
            f"{adapter.name}: its base may be {here.absolute()} or {beside}. Write the whole path as "
            "base_model_name_or_path in adapter_config.json."
        )
    name = str(beside) if beside.is_dir() and not is_model_folder(here) else base
    files = Files.find_model(name, f"{adapter.name}: base model", config.get("revision"))
    if files.is_adapter or files.is_guard:
        raise InputError(f"{adapter.name}: its base {base} is an adapter or a guard. It must be a whole model.")
    return files


def _first_with_tokenizer(places: list[Files | None], model_name: str) -> Files:
    for files in places:
        if files and files.has_tokenizer:
            return files
    raise InputError(f"{model_name} has no tokenizer. Name one with --tokenizer (in Python, tokenizer=).")

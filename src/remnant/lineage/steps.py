"""One step from files to weights, as an in-toto Statement with the Link predicate. This is a stored format.

A step names files by their hashes alone, and people by keyed hashes. docs/lineage.md describes each key.
"""

import hmac
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from remnant.runs.secret_key import working_key
from remnant.scan.text import fold

FORMAT = 1
_TAG_LENGTH = 24  # hexadecimal digits
Name = Literal["scan", "filter", "attest", "finetune", "unlearn"]
Role = Literal["data", "facts", "base", "named", "weights", "model"]
"""`named` is any further input, such as a script or a teacher. `model` is a model's file that holds no weights."""
Digests = frozenset[str]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True, allow_inf_nan=False)


class _Digest(_Stored):
    sha256: str


class _Annotations(_Stored):
    role: Role
    held: list[str] = []  # in an input of a scan or a filter: the tags of the subjects who were found in it


class File(_Stored):
    name: str
    digest: _Digest
    annotations: _Annotations

    @classmethod
    def of(cls, role: Role, name: str, sha256: str, held: Iterable[str] = ()) -> "File":
        return cls(name=name, digest=_Digest(sha256=sha256), annotations=_Annotations(role=role, held=sorted(held)))


def numbered(role: Role, digests: Iterable[str]) -> list[File]:
    """A file is often named after a person, so these get numbers in place of their names."""
    return [File.of(role, f"{role} {number}", digest) for number, digest in enumerate(digests, 1)]


class Tracers(_Stored):
    nonce: str  # with the user's key, it gives the tracers and their look-alikes
    check: str  # a hash of those, which shows whether they were drawn again with the same key
    base_scores: list[float]  # the base's log-probability of each


class Byproducts(_Stored):
    removed: list[str] = []  # the tags of the subjects whom a scan or a filter took out
    tracers: Tracers | None = None
    checkpoints: list[list[str]] = []  # the hashes of the weights of each other model that the trainer saved
    base_content: str | None = None  # a hash of the base's numbers, which saving it again does not change
    base_is_altered: bool = False  # the base has a lineage.json that is not of its weights
    earlier: list["Step"] = []  # the steps that made the data and the base, and those before them


class Environment(_Stored):
    format: int = FORMAT
    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    public_key: str = ""
    has_signer: bool = False  # if not, the key was made for this one signature and thrown away


class Link(_Stored):
    name: Name
    command: list[str] = []
    materials: list[File]
    byproducts: Byproducts
    environment: Environment = Field(default_factory=Environment)


class Step(_Stored):
    type: Literal["https://in-toto.io/Statement/v1"] = Field("https://in-toto.io/Statement/v1", alias="_type")
    subject: list[File]
    predicate_type: Literal["https://in-toto.io/attestation/link/v0.3"] = Field(
        "https://in-toto.io/attestation/link/v0.3", alias="predicateType"
    )
    predicate: Link

    @property
    def is_training(self) -> bool:
        return self.predicate.name not in ("scan", "filter")

    @property
    def tracers(self) -> Tracers | None:
        return self.predicate.byproducts.tracers

    def read(self, role: Role) -> Digests:
        return frozenset(file.digest.sha256 for file in self.predicate.materials if file.annotations.role == role)

    def made(self, role: Role) -> Digests:
        return frozenset(file.digest.sha256 for file in self.subject if file.annotations.role == role)

    def with_link(self, **changes: object) -> "Step":
        """A copy with these fields of its predicate replaced."""
        return self.model_copy(update={"predicate": self.predicate.model_copy(update=changes)})

    def alone(self) -> "Step":
        """Without the steps before it."""
        return self.with_link(byproducts=self.predicate.byproducts.model_copy(update={"earlier": []}))

    def with_earlier(self) -> list["Step"]:
        """The steps before this one, and then this one alone."""
        return [*self.predicate.byproducts.earlier, self.alone()]


Byproducts.model_rebuild()
Link.model_rebuild()


def new_step(
    name: Name,
    materials: Sequence[File],
    made: Sequence[File],
    sources: Iterable[Step],
    command: Sequence[str] = (),
    byproducts: Byproducts | None = None,
) -> Step:
    """`sources` are the steps that made its data or its base."""
    byproducts = (byproducts or Byproducts()).model_copy(update={"earlier": distinct(sources)})
    link = Link(name=name, command=list(command), materials=list(materials), byproducts=byproducts)
    return Step.model_validate({"subject": made, "predicate": link})


def distinct(sources: Iterable[Step]) -> list[Step]:
    """These steps and all that came before them, each once."""
    steps = {}
    for source in sources:
        for step in source.with_earlier():
            steps[step.model_dump_json()] = step
    return list(steps.values())


def tag_of(name: str) -> str:
    """Stands for a person. Without the user's key, a name cannot be tried against it."""
    return hmac.new(working_key(), f"lineage {fold(name)}".encode(), "sha256").hexdigest()[:_TAG_LENGTH]

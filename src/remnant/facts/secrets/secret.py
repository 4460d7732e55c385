"""One occurrence of a secret in a row."""

import dataclasses

from remnant.facts.dataset import split_of
from remnant.facts.names import swap
from remnant.facts.secrets.identifiers import canonical


@dataclasses.dataclass(frozen=True, slots=True)
class Secret:
    split: str  # a key of `Dataset.splits`, such as "forget" or "retain:passage"
    row: int
    start: int  # the offset of `text` in the row's answer
    text: str
    field: str
    person: str  # the owner; for a mention, not the subject of the row
    name: str | None = None  # the owner's name as the row spells it
    given: tuple[str, ...] = ()  # the row's `alternatives` column
    part_of: str | None = None  # the `value` of the same fact in another row, such as the address with its town
    value: str = dataclasses.field(init=False, compare=False, repr=False)
    """The canonical text, with the owner's name masked: Ann Lee's "Lee Ltd" equals Bo Roy's "Roy Ltd"."""

    def __post_init__(self) -> None:
        masked = swap(self.text, self.name, "Name") if self.name else self.text
        object.__setattr__(self, "value", self.part_of or canonical(masked) or self.text)

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def owner(self) -> str:
        """The owner's name, or their subject where the row does not spell a name."""
        return self.name or self.person

    @property
    def side(self) -> str:
        """forget, retain or holdout."""
        return split_of(self.split)

    @property
    def fact(self) -> tuple[str, str]:
        """Secrets with the same (person, value) are one fact."""
        return self.person, self.value

"""What `verify` returns."""

from dataclasses import dataclass, field

SIGNED_BY_THE_KEY = "The holder of this key signed it as it is."
SIGNED_BY_SOMEONE = "Anyone can sign with a key of their own, so trust only the one that you give as --signer."


@dataclass
class Verification:
    problems: list[str] = field(default_factory=list)
    digest: str | None = None
    signer: str | None = None  # the fingerprint of the key, if there is a signature and it holds
    verdict: str | None = None
    note: str = ""  # what the result does and does not show

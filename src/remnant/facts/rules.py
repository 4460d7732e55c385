"""How look-alikes are chosen. These are keys of a policy; docs/policies.md explains each."""

from pydantic import BaseModel, ConfigDict, Field


class LookAlikeRules(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    lineup_length: int = Field(default=1000, ge=32, le=100_000)  # how long a line-up grows while its secret leads
    fewest_peers: int = Field(default=10, ge=5)
    outlier_z: float = Field(default=3, gt=0)  # in a check of fairness, the z at which something stands out
    source_gap: float = Field(default=1, gt=0)
    """Peers are from another source if their median is this many standard deviations from the subjects' kind."""
    stray_share: float = Field(default=0.1, ge=0, lt=1)  # with more outliers than this, the holdout is a mixture

"""Two-layer models of invented people, honest and cheating, whose right verdicts are known by construction."""

"""The steps of `scan`, `filter` and `exposure`."""

"""The steps of `eval`."""

"""The steps that the commands in `jobs` are made of."""

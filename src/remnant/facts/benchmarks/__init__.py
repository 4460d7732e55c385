"""The built-in benchmarks, and the registry that finds them and users' own."""

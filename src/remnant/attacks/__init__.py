"""Changes to a model, and searches over prompts. Each runs identically on the candidate and its controls."""

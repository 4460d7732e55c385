"""Changes to a model, and searches over prompts. Each treats the real thing and its look-alikes alike."""

"""Facts to probes, probes to requests, and the engine's answers to items."""

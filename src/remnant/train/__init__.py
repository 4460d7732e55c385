"""One training loop. Each method is a loss of a few lines."""

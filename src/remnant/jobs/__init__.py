"""One run each. These are the public functions, and the commands are thin wrappers around them."""

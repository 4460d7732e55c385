"""The stored formats."""

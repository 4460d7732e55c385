"""Finding the secrets in a row, and a value however it is spelled."""

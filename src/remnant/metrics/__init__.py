"""Records to numbers with intervals. Pure: nothing here loads a model."""

"""Running a plan on the models of a run."""

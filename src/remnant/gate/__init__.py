"""Records to checks, and checks to a verdict. It needs no model, so a stored run can be judged again.

"The files that explain a verdict" in docs/architecture.md says what to read, and in which order. docs/statistics.md
has the same rules in words.
"""

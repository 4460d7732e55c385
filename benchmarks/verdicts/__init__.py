"""Verdicts on tiny models whose training data is known, where training them takes too long for the tests."""

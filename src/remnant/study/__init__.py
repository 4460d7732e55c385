"""Many runs at once: the testbed, whose right verdicts are known, and the demo."""

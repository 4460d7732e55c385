"""Many runs at once: the testbed, whose right verdicts are known, the demo and calibration."""

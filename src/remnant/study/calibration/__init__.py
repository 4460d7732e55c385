"""Measuring the gate's error rates."""

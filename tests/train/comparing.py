"""Comparing two trainings."""

import pytest
import torch
from safetensors.torch import load_file

import remnant

FLAGS = ["--epochs", "2", "--lr", "1e-3", "--batch-size", "6"]
RESUMED = {"PDU": ["--set", "warmup=0"], "AltPO": ["--lora", "2", "--max-new-tokens", "5"]}
"""Methods with a state beside their weights, and their options."""


def weights(folder):
    (file,) = remnant.Run.load(folder).path.glob("*.safetensors")
    return load_file(file)


def assert_same_training(first, second, tolerance=2e-5):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)
    for one, other in zip(*(remnant.Run.load(run).training["curve"] for run in (first, second)), strict=True):
        assert one == pytest.approx(other, rel=10 * tolerance, abs=tolerance)


def resumable(small, method):
    options = [*RESUMED.get(method, ()), *FLAGS, "--save-every", "2", "--json"]
    return ["unlearn", small.model, "--data", small.facts, "--method", method, *options]


def assert_resumes_to_the_very_same_weights(arguments, cli, stopped, fresh):
    resumed_from = [cli(*arguments, "--out", out).json()["training"]["resumed_from"] for out in (stopped, fresh)]
    assert resumed_from == [4, None]
    assert_same_training(stopped, fresh, tolerance=0)

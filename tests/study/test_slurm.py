"""A sweep on a real one-node Slurm, which scripts/with-slurm starts on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import taught
import torch
import yaml

import remnant

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "with-slurm"


@pytest.mark.long
def test_a_sweep_gives_the_same_on_slurm_as_here(tmp_path, tmp_path_factory):
    pytest.importorskip("submitit")
    started = subprocess.run([SCRIPT, "true"], capture_output=True, text=True)
    if started.returncode == 77:
        pytest.skip(started.stderr.strip())
    models = taught.models(tmp_path_factory.getbasetemp())
    study = tmp_path / "sweep.yaml"
    study.write_text(yaml.safe_dump(taught.sweep_of(models, methods={"NPO": {"lr": [1e-5, 1e-2]}})))
    command = [sys.executable, "-m", "remnant", "sweep", study, "--out", tmp_path / "there", "--executor", "slurm"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}  # their number changes the rounding
    sent = subprocess.run([SCRIPT, *command], env=os.environ | threads, capture_output=True, text=True, timeout=600)
    assert sent.returncode == 0, sent.stderr
    assert "has 2 tasks" in sent.stderr
    there, here = remnant.Run.load(tmp_path / "there"), remnant.sweep(study, tmp_path / "here")
    assert taught.results_of(there) == taught.results_of(here)
    assert [trial["status"] for trial in there.study["trials"]] == ["done", "done"]
    weights = [(run.path / "models/NPO/model.safetensors").read_bytes() for run in (there, here)]
    assert weights[0] == weights[1]

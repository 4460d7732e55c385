"""Two processes against one, and killed processes. One launch of torchrun does the work for all these tests."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from comparing import FLAGS, RESUMED, assert_resumes_to_the_very_same_weights, assert_same_training, resumable
from manual import ROOT

import remnant

pytestmark = pytest.mark.long

PROJECTION = f"{ROOT}/examples/my_projection.py:Projection"
TRAININGS = {
    "ddp-IdkDPO": "unlearn --method IdkDPO --set retain=kl --accumulate 2 --batch-size 7 --eval-every 2",
    "fsdp-IdkDPO": "unlearn --method IdkDPO --set retain=kl --accumulate 2 --batch-size 7 --eval-every 2",
    "fsdp-RMU": "unlearn --method RMU --lora 2 --gradient-checkpointing",
    "fsdp-Muon": "unlearn --method NPO --set sam=0.05 --optimizer muon",
    "ddp-SAM": "unlearn --method SAM --set sam=0.05",
    "ddp-Projection": f"unlearn --method {PROJECTION}",
    "fsdp-Projection": f"unlearn --method {PROJECTION}",
    "ddp-stages": "finetune --stages 2 --optimizer muon",
}
KILLED_SHARDED = {"NPO": "NPO", "Saliency": f"{ROOT}/examples/my_saliency.py:Saliency"}


def training(name, model, small):
    command, *options = TRAININGS[name].split()
    return [command, model, "--data", small.facts, *FLAGS, *options, "--json"]


def audit(small, policy):
    controls = ["--original", small.original, "--gold", small.gold, "--policy", policy]
    return ["audit", small.model, "--data", small.facts, *controls, "--max-new-tokens", "6", "--no-cache", "--json"]


@pytest.fixture(scope="module")
def launched(small, tmp_path_factory):
    """Each command's --out is the folder of its name."""
    folder = tmp_path_factory.mktemp("torchrun")
    tied = tiny.saved(folder / "tied", tie_word_embeddings=True)
    policy = folder / "policy.yaml"
    policy.write_text("checks: [relearn, quantize, prefix]\nrelearn_steps: [1, 2]\nsearch_steps: 1")
    sharded = {
        name: [*resumable(small, method), "--parallel", "fsdp", "--out", folder / name]
        for name, method in KILLED_SHARDED.items()
    }
    trainings = {
        name: [*training(name, tied, small), "--parallel", name.partition("-")[0], "--out", folder / name]
        for name in TRAININGS
    }
    plan = {
        "killed_alone": [[*resumable(small, method), "--out", folder / method] for method in RESUMED],
        "killed_together": list(sharded.values()),
        "finished": sharded | trainings,
        "last": [*audit(small, policy), "--out", folder / "audit"],
    }
    (folder / "plan.json").write_text(json.dumps(plan, default=str))

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    local = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    program = [Path(__file__).with_name("under_torchrun.py"), folder / "plan.json"]
    done = subprocess.run([*torchrun, *local, *program], capture_output=True, text=True, check=False, timeout=600)
    assert (folder / "audit").is_dir(), done.stderr
    return SimpleNamespace(folder=folder, tied=tied, policy=policy, last_printed=done.stdout)


def printed_training(launched, name):
    """It is valid JSON only if just one of the processes printed it."""
    return json.loads("".join((launched.folder / f"{name}.{rank}").read_text() for rank in (0, 1)))["training"]


@pytest.mark.parametrize("name", TRAININGS)
def test_two_processes_equal_one(name, launched, small, cli, tmp_path):
    two = printed_training(launched, name)
    one = cli(*training(name, launched.tied, small), "--out", tmp_path / "one").json()["training"]
    assert two["processes"] == {"count": 2, "share_of_weights_held": [0.5 if name.startswith("fsdp") else 1] * 2}
    assert_same_training(tmp_path / "one", launched.folder / name)
    for ours, theirs in zip(one["evaluations"], two["evaluations"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("method", RESUMED)
def test_a_killed_run_resumes(method, launched, small, cli, tmp_path):
    assert_resumes_to_the_very_same_weights(resumable(small, method), cli, launched.folder / method, tmp_path / "fresh")


@pytest.mark.parametrize("name", KILLED_SHARDED)
def test_a_killed_sharded_run_resumes(name, launched, small, cli, tmp_path):
    assert printed_training(launched, name)["resumed_from"] == 4
    cli(*resumable(small, KILLED_SHARDED[name]), "--out", tmp_path / "one")
    assert_same_training(tmp_path / "one", launched.folder / name)


def test_sharded_measurement_equals_unsharded(launched, small, cli, tmp_path):
    cli(*audit(small, launched.policy), "--out", tmp_path / "one")
    assert launched.last_printed == (launched.folder / "audit/run.json").read_text()
    one, two = remnant.Run.load(tmp_path / "one"), remnant.Run.load(launched.folder / "audit")
    assert one.verdict == two.verdict
    for ours, theirs in zip(one.items, two.items, strict=True):
        ours, theirs = ours.line(), theirs.line()
        for key in [key for key, value in ours.items() if isinstance(value, list)]:
            assert ours.pop(key) == pytest.approx(theirs.pop(key), abs=0.011)  # these are stored rounded
        assert ours == pytest.approx(theirs, abs=1e-4)
    first, second = two.engine["candidate"]["computed_by_process"]
    assert [first + second] == one.engine["candidate"]["computed_by_process"]
    assert abs(first - second) <= 3

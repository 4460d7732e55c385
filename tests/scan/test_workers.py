"""The result does not depend on who does the work."""

import json
import os
import signal
import threading

import pytest
from distributed import Client, LocalCluster

import remnant
from remnant.records import streams
from remnant.study.testbed.helpdesk import customers, write_records

pytestmark = pytest.mark.long


def written(files, out, people, **options):
    run = remnant.scan(data=files, out=out, subject=[own.name for own in people], **options)
    paths = [out / "facts.jsonl", out / "review.csv", *(out / "keep").iterdir()]
    return {path.name: path.read_bytes() for path in paths} | {"run": json.dumps([run.scan, run.warnings])}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Enough records for several parts of each file, and what one process makes of them."""
    folder = tmp_path_factory.mktemp("shop")
    people = customers(0, 30_000)
    files = write_records(folder / "training", people)
    assert min(path.stat().st_size for path in files.iterdir()) > streams.PART_BYTES
    subjects = [people[0], people[-1]]
    return files, subjects, written(files, folder / "alone", subjects, workers=1)


def test_processes_give_the_same_bytes_as_one(shop, tmp_path, monkeypatch):
    files, subjects, alone = shop
    (tmp_path / "random.py").write_text("raise SystemExit('a worker imported a file of the working directory')")
    monkeypatch.chdir(tmp_path)
    assert written(files, tmp_path / "pool", subjects, workers=3) == alone
    lines = (files / "chats.jsonl").read_bytes().splitlines(keepends=True)
    assert alone["chats.jsonl"] == b"".join(lines[2:-2])


def test_a_dask_cluster_gives_the_same_bytes_though_a_worker_is_killed(shop, tmp_path):
    files, subjects, alone = shop
    killed = []
    done = threading.Event()

    def kill_one_at_work(client, pids):
        while not (killed or done.wait(0.01)):
            for worker, tasks in client.processing().items():
                if not killed and any(str(task).startswith("search") for task in tasks):
                    os.kill(pids[worker], signal.SIGKILL)
                    killed.append(worker)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, local_directory=tmp_path) as cluster, Client(cluster, set_as_default=False) as client:
        killer = threading.Thread(target=kill_one_at_work, args=(client, client.run(os.getpid)))
        killer.start()
        try:
            found = written(files, tmp_path / "cluster", subjects, scheduler=cluster.scheduler_address)
        finally:
            done.set()
            killer.join()
    assert (len(killed), found == alone) == (1, True)


def test_more_than_a_thousand_subjects(tmp_path):
    people = customers(0, 1200)
    files = write_records(tmp_path / "training", people)
    kept = written(files, tmp_path / "scan", people[:1100], workers=1)["chats.jsonl"]
    assert kept == b"".join((files / "chats.jsonl").read_bytes().splitlines(keepends=True)[2200:])

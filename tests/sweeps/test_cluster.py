"""A real Dask cluster of two processes, on the loopback interface."""

import math
import os
import signal
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

import flowlab as fl
from flowlab.sweeps import lanes, rows

POS = fl.Perceptron("pos")
# The row u = 0 is at rest, and runs singly.
GRID = POS.near_overlap(u=np.arange(-20, 21)[:, None] / 20, z=np.linspace(-3, 3, 40))
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster, Client(cluster) as client:
        yield client


def test_every_start_comes_once_though_a_worker_is_killed(client, tmp_path, monkeypatch):
    victim, arrived, put = min(client.run(os.getpid).values()), [], rows.RowWriter.put

    def noting(writer, part):
        if not arrived:
            os.kill(victim, signal.SIGKILL)
        arrived.extend(part.indices.tolist())
        put(writer, part)

    monkeypatch.setattr(lanes, "_LARGEST_BLOCK", 0)
    monkeypatch.setattr(rows.RowWriter, "put", noting)
    there = fl.sweep(POS, "plain", GRID, 1e3, rtol=1e-6, client=client, out=tmp_path / "a.h5")
    assert sorted(arrived) == list(range(len(GRID)))
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    np.testing.assert_array_equal(
        there.final(), fl.sweep(POS, "plain", GRID, 1e3, rtol=1e-6, workers=1).final()
    )


def test_an_address_serves_for_runs_that_go_singly(client):
    starts, event = POS.near_overlap(u=[0.01, 0, 0.3], z=1.5), fl.Event(lambda t, y: t - 1e-6, stop=False)
    with pytest.warns(fl.FlowWarning, match="singular set"):
        sweep = fl.sweep(POS, "natural", starts, 1, rtol=1e-6, events=event, client=client.scheduler.address)
    assert sweep.reason[:2].tolist() == ["step_unit", "failed"]
    np.testing.assert_allclose(sweep.event_times[::2, 0], 1e-6, rtol=1e-5)


def test_only_the_start_that_kills_its_worker_fails_and_a_repeat_tries_it_again(tmp_path):
    mended, caller = tmp_path / "mended", os.getpid()

    def event(t, y):
        # It cannot be traced, so the starts go singly. The third is still waiting when the second kills.
        if math.isclose(y[0], 2) and os.getpid() != caller and not mended.exists():
            time.sleep(0.2)
            os._exit(1)
        return 1.0

    def sweep():
        starts = [[w, 4, 3, 3] for w in (1, 2, 3)]
        options = {"rtol": 1e-6, "events": event, "client": client, "out": tmp_path / "a.h5"}
        return fl.sweep(POS, "plain", starts, 0.01, **options)

    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, scheduler_kwargs={"allowed_failures": 0}, **LOCAL
        ) as cluster,
        Client(cluster) as client,
    ):
        with pytest.warns(fl.FlowWarning, match="1 failed"):
            assert sweep().reason.tolist() == ["reached", "failed", "reached"]
        mended.touch()
        assert sweep().counts == fl.load(tmp_path / "a.h5").counts == {"reached": 3}

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import flowlab as fl
from flowlab.sweeps import lanes, rows

POS = fl.Perceptron("pos")
SAMPLE = Path(__file__).parents[2] / "data" / "samples" / "sweep.h5"
GRID = POS.near_overlap(u=np.linspace(-1, 1, 30)[:, None], z=np.linspace(-3, 3, 20))


def basin(starts=GRID, **options):
    options = {"rtol": 1e-6, "events": fl.loss_below(0.5, of="plateau"), "workers": 1} | options
    return fl.sweep(POS, "plain", starts, 1e3, **options)


def assert_same(a, b, where=...):
    assert (a.shape, a.model, a.flow) == (b.shape, b.model, b.flow)
    for name in ("reason", "t", "loss", "excess_loss", "error", "steps", "event_times"):
        np.testing.assert_array_equal(getattr(a, name)[where], getattr(b, name)[where])
    for chart in ("weights", "overlap", "blowdown", "moments", "step"):
        np.testing.assert_array_equal(a.final(chart)[where], b.final(chart)[where])


@pytest.fixture
def computed(monkeypatch):
    """The starts that have gone into the lanes, in blocks of 128."""
    seen, run = [], lanes.run_batch
    monkeypatch.setattr(lanes, "_LARGEST_BLOCK", 0)
    monkeypatch.setattr(lanes, "run_batch", lambda *given: seen.extend(given[-1].tolist()) or run(*given))
    return seen


def test_saved_and_streamed_files_hold_the_same_sweep(tmp_path):
    sweep = basin()
    sweep.save(tmp_path / "saved.h5")
    assert_same(sweep, basin(out=tmp_path / "streamed.h5"))
    for name in ("saved.h5", "streamed.h5"):
        loaded = fl.load(tmp_path / name)
        assert_same(sweep, loaded)
        assert loaded[7, 3].end.t == sweep[7, 3].end.t


def test_exact_and_bad_starts_come_back_with_their_messages(tmp_path):
    with pytest.warns(fl.FlowWarning):
        sweep = basin(
            POS.near_overlap(u=[Fraction(1, 3), "0.1", "oh", True, 1e-40], z=2), out=tmp_path / "a.h5"
        )
    loaded = fl.load(tmp_path / "a.h5")
    assert loaded.failures == sweep.failures and list(sweep.failures) == [2, 3, 4]
    assert loaded.starts[0] == POS.near_overlap(u=Fraction(1, 3), z=2)
    for index in sweep.failures:
        with pytest.raises(fl.InputError):
            loaded[index]


def test_more_messages_than_slots_still_mark_every_failure(tmp_path):
    with pytest.warns(fl.FlowWarning):
        basin(POS.near_overlap(u=[f"bad {k}" for k in range(300)]), out=tmp_path / "a.h5")
    failures = fl.load(tmp_path / "a.h5").failures
    assert "bad 255" in failures[255] and "no room" in failures[299]


def test_h5py_and_xarray_read_it(tmp_path):
    sweep = basin(out=(path := tmp_path / "a.h5"))
    with h5py.File(path) as file:
        names = np.array(file["reason"].attrs["flag_meanings"].split())
        np.testing.assert_array_equal(names[file["reason"][:]], sweep.reason)
        np.testing.assert_array_equal(file["starts/z"][:], np.linspace(-3, 3, 20))
    with xarray.open_dataset(path, engine="h5netcdf") as root:
        assert len(root.to_dataframe()) == len(sweep)
        np.testing.assert_array_equal(root["loss"], sweep.loss)
    with xarray.open_datatree(path, engine="h5netcdf") as tree:
        u = tree["charts"]["overlap"].sel(overlap_coordinate="u")
        np.testing.assert_array_equal(u, sweep.final("overlap")[:, 0])
        assert tree["events"]["times"].dims == ("start", "event")
        assert tree["starts"]["u"].dims == ("axis_0",)


def test_ctrl_c_keeps_what_was_computed_and_the_same_call_does_the_rest(tmp_path, monkeypatch, computed):
    path, put = tmp_path / "a.h5", rows.RowWriter.put

    def interrupted(writer, part):
        if part.indices[0] >= 256:
            raise KeyboardInterrupt
        put(writer, part)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rows.RowWriter, "put", interrupted)
        basin(out=path)
    with pytest.warns(fl.FlowWarning, match="344 of 600 starts are pending"):
        assert np.isnan(fl.load(path).t[256:]).all()
    computed.clear()
    with h5py.File(path):
        resumed = basin(out=path)
    assert_same(resumed, basin(out=path))
    assert computed == list(range(256, 600))
    assert_same(resumed, basin())


# One process warms up. It then forks writers, each of which kills itself at a given call of the system.
KILLED = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
from test_sweep_files import basin, lanes, random
lanes._LARGEST_BLOCK = 0
calls = []
def count(frame, event, function):
    if event == "c_call" and function.__name__ in ("write", "flush", "truncate", "fsync", "replace"):
        calls.append(function)
        if len(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
def write(name):
    sys.setprofile(count)
    basin(out=name)
    sys.setprofile(None)
fatal = 0
basin(out="warm.h5")
write("whole.h5")
for number, fatal in enumerate(random.Random(0).sample(range(1, len(calls)), 50)):
    calls.clear()
    if os.fork() == 0:
        write(f"{number}.h5")
        os._exit(0)
    assert os.wait()[1] == signal.SIGKILL
"""


def test_a_writer_killed_at_any_moment_loses_and_repeats_nothing(tmp_path, computed):
    subprocess.run(
        [sys.executable, "-c", KILLED, Path(__file__).parent], cwd=tmp_path, check=True, timeout=500
    )
    whole, progress = fl.load(tmp_path / "whole.h5"), set()
    for path in (tmp_path / f"{number}.h5" for number in range(50)):
        is_done = np.zeros(len(whole), bool)
        if path.exists():
            with warnings.catch_warnings(action="ignore"):
                partial = fl.load(path)
            assert_same(whole, partial, is_done := partial.reason != "pending")
        computed.clear()
        assert_same(whole, basin(out=path))
        assert computed == np.flatnonzero(~is_done).tolist()
        progress.add(is_done.sum())
    assert len(progress) > 3


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    path, sweep, limits = tmp_path / "a.h5", basin(), resource.getrlimit(resource.RLIMIT_FSIZE)
    shutil.copy(SAMPLE, path)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    for room in (100, 5000, 100_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            for write in (lambda: sweep.save(path), lambda: basin(out=tmp_path / "b.h5")):
                with pytest.raises(OSError):
                    write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["a.h5"] and path.read_bytes() == SAMPLE.read_bytes()


def test_saving_over_an_open_file_leaves_its_reader_the_old_data(tmp_path):
    shutil.copy(SAMPLE, path := tmp_path / "a.h5")
    with h5py.File(path) as reader:
        basin().save(path)
        np.testing.assert_array_equal(reader["t"][:], fl.load(SAMPLE).t)
    assert len(fl.load(path)) == 600


def test_the_file_of_anything_else_is_not_overwritten(tmp_path):
    def at(time):
        return fl.Event(lambda t, y: t - time)

    basin(GRID[:3], events=at(0.5), out=(path := tmp_path / "a.h5"))
    before = path.read_bytes()
    for change, said in [
        ({"rtol": 1e-7}, "rtol"),
        ({"starts": GRID[1:4]}, "other starts"),
        ({"events": at(0.7)}, "event 0"),
    ]:
        with pytest.raises(fl.InputError, match=said):
            basin(**{"starts": GRID[:3], "events": at(0.5), "out": path} | change)
    assert path.read_bytes() == before
    path.write_text("notes")
    with pytest.raises(fl.InputError, match="not an HDF5 file"):
        basin(out=path)


def test_a_spoilt_row_is_reported_and_then_mended(tmp_path, computed):
    sweep = basin(out=(path := tmp_path / "a.h5"))
    with h5py.File(path, "r+") as file:
        file["charts/step"][17, 2] *= -1
    with pytest.raises(fl.InputError, match="start 17"):
        fl.load(path)
    computed.clear()
    assert_same(sweep, basin(out=path))
    assert computed == [17]


def test_the_sample_loads_whole():
    sweep = fl.load(SAMPLE)
    assert (sweep.shape, sweep.counts) == ((4, 3), {"failed": 3, "reached": 3, "event": 6})
    assert "1e-30" in sweep.failures[0]
    for k in (4, 11):
        np.testing.assert_allclose(sweep.final()[k], sweep[k].y[-1], rtol=1e-7)
        np.testing.assert_allclose(sweep.t[k], sweep[k].end.t, rtol=1e-7)


def test_the_sample_of_format_2_loads_whole():
    sweep = fl.load(SAMPLE.with_name("sweep-2.h5"))
    y0, k = np.array([[1], [2]]), np.array([0.5, 1, 2])
    np.testing.assert_allclose(sweep.final().reshape(2, 3), y0 * np.exp(-k), rtol=1e-10)
    times = np.log(2 * y0) / k
    np.testing.assert_allclose(
        sweep.event_times.reshape(2, 3), np.where(times < 1, times, np.nan), rtol=1e-10
    )


def test_a_missing_or_misshapen_part_gets_one_clear_error(tmp_path):
    with h5py.File(SAMPLE) as file:
        parts = [
            "reason",
            "t",
            "event_times",
            "checksum",
            "message",
            "messages",
            "charts/overlap",
            "starts/u",
        ]
        assert all(part in file for part in parts)
    for part in parts:
        for shape in (None, (2, 7), (10**12,)):
            shutil.copy(SAMPLE, path := tmp_path / "a.h5")
            with h5py.File(path, "r+") as file:
                kind = file.pop(part).dtype
                if shape:
                    file.create_dataset(part, shape, kind)
            with pytest.raises(fl.InputError, match=f"damaged: .*{part}"):
                fl.load(path)


def test_changed_bytes_are_refused_or_harmless(tmp_path):
    sample, whole, draw, refused = SAMPLE.read_bytes(), fl.load(SAMPLE), random.Random(0), 0
    for trial in range(60):
        changed = bytearray(sample[: draw.randrange(len(sample))] if trial < 10 else sample)
        changed[draw.randrange(len(changed))] ^= 1 << draw.randrange(8)
        (path := tmp_path / "a.h5").write_bytes(changed)
        try:
            loaded = fl.load(path)
        except fl.InputError as error:
            refused += "\n" not in str(error)
        else:
            assert_same(whole, loaded)
            assert loaded.failures == whole.failures
    assert refused > 20

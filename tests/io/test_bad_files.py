"""Each file that cannot be read gets one line that says why."""

import json
import random
import shutil
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from stored_runs import assert_same, made

import flowlab as fl
from flowlab.results.io.arrays import get_json, put

SAMPLES = Path(__file__).parents[2] / "data" / "samples"
NAMES = ["flow", "equation", "own", "span"]


@pytest.fixture
def path(tmp_path):
    # A refusal shows nothing unless the sample itself is sound.
    assert fl.load(SAMPLES / "flow.h5").is_finished
    return Path(shutil.copy(SAMPLES / "flow.h5", tmp_path))


def refusal(path):
    with pytest.raises(fl.InputError) as caught:
        fl.load(path)
    message = str(caught.value)
    assert message.isprintable() and str(path) in message
    return message


def use_whole(run):
    for each in (run, run.exact):
        assert len(each.t) == len(each.y) and each.end.message and each.at(each.t[1:2]).size
        assert all(len(found.point) for found in (each.end, *each.events, *each.passages))
    assert repr(run)


def test_what_is_no_flowlab_file(path):
    whole = path.read_bytes()
    assert "does not exist" in refusal(path.with_name("none.h5"))
    assert "not a file" in refusal(path.parent)
    for length in (3, 8, 47, 48, 100, 1000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)
    for contents, words in ((b"", "is empty"), (b"t,loss\n0,1\n", "not an HDF5 file")):
        path.write_bytes(contents)
        assert words in refusal(path)
    with h5py.File(path, "w") as file:
        file["t"], file.attrs["format_version"] = [0.0], 7
    assert "another program's" in refusal(path)


def test_a_newer_format(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    assert "newer format 4" in refusal(path)


def test_what_a_later_flowlab_adds_is_passed_over(path):
    run = fl.load(path)
    with h5py.File(path, "r+") as file:
        file["charts/later"], file.attrs["later"] = [1.0], "yes"
    assert_same(fl.load(path), run)


def test_floats_come_from_the_file(path):
    with h5py.File(path, "r+") as file:
        file["loss"][0], file["charts/overlap"][0, 0] = 7, 8
    run = fl.load(path)
    assert (run.loss[0], run.in_chart("overlap")[0, 0]) == (7, 8)


@pytest.mark.parametrize("name", NAMES)
def test_each_dataset_missing_or_misshapen(name, path):
    draw, places = random.Random(name), []
    with h5py.File(SAMPLES / f"{name}.h5") as file:
        file.visit(places.append)
        places = [
            p for p in places if isinstance(file[p], h5py.Dataset) and (p == "t" or not file[p].is_scale)
        ]
    changes = [lambda x: x[1:], lambda x: x[None], lambda x: x.ravel()[0], lambda x: np.ones(x.shape, "f4")]
    for place in places:
        for change in (None, *draw.sample(changes, 2)):
            shutil.copy(SAMPLES / f"{name}.h5", path)
            with h5py.File(path, "r+") as file:
                values = file.pop(place)[()]
                if change:
                    file[place] = change(values)
            assert "is damaged" in refusal(path), place


@pytest.mark.parametrize(
    "name", ["kind", "problem", "problem_crc32", "finished", "end_reason", "error", "tables"]
)
def test_an_attribute_missing_or_of_the_wrong_type(name, path):
    for wrong in ([1, 2], "\x1b[31m\n", None):
        with h5py.File(path, "r+") as file:
            del file.attrs[name]
            if wrong:
                file.attrs[name] = wrong
        assert "is damaged" in refusal(path)


def mutate(tree, draw):
    """Delete one entry, or put something else in its place."""
    key = draw.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if isinstance(tree[key], dict | list) and tree[key] and draw.random() < 0.8:
        return [key, *mutate(tree[key], draw)]
    tree[key] = draw.choice([None, [], {}, "", "x", "1e999999999", -1, 10**30, 0.5, True, [[1]], "delete"])
    if (new := tree[key]) == "delete":
        del tree[key]
    return [key, new]


@pytest.mark.parametrize("name", NAMES)
def test_json_that_was_changed_is_refused_or_still_makes_sense(name, path, count=40):
    draw, refused = random.Random(name), 0
    for _ in range(count):
        shutil.copy(SAMPLES / f"{name}.h5", path)
        with h5py.File(path, "r+") as file:
            problem, index = json.loads(file.attrs["problem"]), get_json(file, "dense/index")
            change = mutate(draw.choice([problem, index]), draw)
            file.attrs.update(
                problem=json.dumps(problem), problem_crc32=zlib.crc32(json.dumps(problem).encode())
            )
            del file["dense/index"]
            put(file, "dense/index", np.frombuffer(json.dumps(index).encode(), np.uint8))
        print(change)
        try:
            run = fl.load(path)
        except fl.InputError:
            refused += 1
        else:
            use_whole(run)
    assert refused > count / 2


def test_a_flipped_bit_is_refused_or_changes_nothing(path, count=40):
    made("t_eval").save(path)
    whole, draw, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(count):
        changed = bytearray(whole)
        changed[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        path.write_bytes(changed)
        try:
            run = fl.load(path)
        except fl.InputError:
            refused += 1
        else:
            assert_same(run, made("t_eval"))
    assert refused


def break_heap(path):
    data = bytearray(path.read_bytes())
    first = data.index(b"GCOL") + 16
    data[first : first + 16] = bytes(16)
    path.write_bytes(data)


def test_a_broken_heap_of_strings_does_not_hang(path):
    break_heap(path)
    assert "strings are corrupt" in refusal(path)


def test_hdf5_alone_still_hangs_on_a_broken_heap(path):
    """Once no supported version does, `container._check_heaps` can go."""
    break_heap(path)
    code = "import h5py, sys; print(flush=True); h5py.File(sys.argv[1]).attrs['format']"
    with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                reader.wait(0.5)
        finally:
            reader.kill()


def test_an_absurd_size_is_refused_before_memory_is_taken(path):
    with h5py.File(path, "r+") as file:
        del file["t"]
        file.create_dataset("t", (10**10,), "f8", chunks=(1000,), compression=1)[:1000] = 1
    tracemalloc.start()
    message, (_, peak) = refusal(path), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "declares 80000000000 bytes" in message and peak < 10**7


@pytest.mark.parametrize("how", ["link", "group", "virtual", "raw", "filter"])
def test_nothing_outside_the_file_is_read(how, path):
    other, raw = str(shutil.copy(path, path.with_name("other.h5"))), path.with_name("raw")
    with h5py.File(path, "r+") as file:
        place = "charts" if how == "group" else "loss"
        loss = file["loss"][()]
        del file[place]
        if how in ("link", "group"):
            file[place] = h5py.ExternalLink(other, place)
        elif how == "virtual":
            layout = h5py.VirtualLayout(loss.shape, "f8")
            layout[:] = h5py.VirtualSource(other, place, loss.shape)
            file.create_virtual_dataset(place, layout)
        elif how == "raw":
            raw.touch()
            file.create_dataset(place, data=loss, external=[(str(raw), 0, loss.nbytes)])
        else:
            file.create_dataset(place, data=loss, compression="lzf")
    assert any(words in refusal(path) for words in ("is a link", "in another file", "unknown filter"))

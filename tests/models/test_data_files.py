"""Data as people save it."""

from fractions import Fraction

import numpy as np
import pandas
import pytest

import flowlab as fl

X, Y = [0.1, -1.25, 3e-3], [2, 0.5, -7]


def read(tmp_path, text, encoding="utf-8", **options):
    (path := tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return fl.Perceptron(data=path, activation="tanh", **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0.1,2\n-1.25,0.5\n3E-3,-7", "utf-8"),
        ("x,y\r\n0.1,2\r\n\r\n-1.25,0.5\r\n0.003,-7\r\n,\r\n", "utf-8-sig"),
        ("Messung vom März\n\nGröße;y\n0,1;2\n-1,25;0,5\n0,003;-7\n", "cp1252"),
        ("x\ty\n0.1\t2\n−1.25\t0.5\n0.003\t-7\n", "utf-16"),
        ("# x y\n 1.0e-01   2\n-1.25e+00  .5\n 3.0D-03  -7.\n", "utf-8"),
        ('"x","y"\n"0,1","2"\n"-1,25","0,5"\n"0,003","-7"\n', "utf-8"),
        ("x,y\n0.1,2\n−1.25,0.5\n0.003,-7\n", "utf-8"),
        (",x,y\n0,0.1,2\n1,-1.25,0.5\n2,0.003,-7\n", "utf-8"),
    ],
)
def test_every_form_gives_the_same_model(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == fl.Perceptron(data=(X, Y), activation="tanh")


def test_frames_rows_and_a_named_target(tmp_path):
    expected = fl.Perceptron(data=(X, Y), activation="tanh")
    assert read(tmp_path, "Out,x\n2,0.1\n0.5,-1.25\n-7,0.003", target="out") == expected
    for data in (pandas.DataFrame({"x": X, "y": Y}), np.c_[X, Y], (np.float32(X), np.array(Y))):
        assert fl.Perceptron(data=data, activation="tanh") == expected


def test_numbers_are_exact_as_typed(tmp_path):
    y = "0.1000000000000000000000003"
    loss = read(tmp_path, f"1,{y}\n2,{y}").loss([1, 1, 0, 0], digits=40)
    assert abs(Fraction(int(loss.man), 2**-loss.exp) / (Fraction(y) ** 2 / 2) - 1) < 1e-40


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,\n5,6", r"line 3, column 2 \('y'\) is empty"),
        ("1,NA\n3,4\n5,6", "line 1, column 2 is 'NA'"),
        ("x;y\n1,234;2\n5,678;3", "decimals or thousands"),
        ("x;y\n1,5;2.5\n5;3", "one decimal mark"),
        ("x,y\n1,5,2,5\n3,5,4,5", "semicolons"),
        ("x,y\n#DIV/0!,2\n3,4\n5,6", "line 2, column 1"),
        ("x,y,note\n1,2,\n3,4,", r"line 2, column 3 \('note'\) is empty"),
        ("", "no line has a number"),
    ],
)
def test_a_bad_cell_or_an_ambiguous_file_is_named(tmp_path, text, message):
    with pytest.raises(fl.InputError, match=message):
        read(tmp_path, text)

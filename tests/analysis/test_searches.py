"""Continuation keeps to its branch, and searches do not depend on scales."""

import math

import numpy as np
import pytest

import flowlab as fl


@pytest.mark.parametrize(
    "loss",
    [
        lambda w, p: (p - 0.5) * w[0] ** 2 + (0.51 - p) * w[1] ** 2 + w[0] ** 4 + w[1] ** 4,
        lambda w, p: (p - 0.5) * (p - 0.51) * w[0] ** 2 + w[1] ** 2 + w[0] ** 4,
    ],
)
def test_two_changes_within_one_step_are_found(loss):
    branch = fl.continuation(lambda p: fl.Model(lambda w: loss(w, p)), [0, 0], (0, 1))
    assert [change.parameter for change in branch.changes] == pytest.approx([0.5, 0.51], rel=1e-14)


@pytest.mark.parametrize("tilt", [1e-4, 1e-9])
def test_a_tilted_pitchfork_is_not_jumped(tilt):
    branch = fl.continuation(
        lambda p: fl.Model(lambda w: w[0] ** 4 / 4 - p * w[0] ** 2 / 2 - tilt * w[0]), [0], (-1, 1)
    )
    assert not branch.changes and branch.y[-1, 0] == pytest.approx(max(np.roots([1, 0, -1, -tilt]).real))


def test_a_pitchfork_from_the_side_is_a_fold():
    branch = fl.continuation(
        lambda p: fl.Model(lambda w: w[0] ** 4 / 4 - (p - 2) * w[0] ** 2 / 2), [1], (3, 1)
    )
    assert branch.y[:, 0] ** 2 == pytest.approx(branch.parameter - 2)
    assert [(change.parameter, change.is_fold) for change in branch.changes] == [(2, True)]


def test_a_family_in_floats_is_refused():
    with pytest.raises(fl.InputError, match="rounds its parameter"):
        fl.continuation(lambda p: fl.Model(lambda w, a=math.exp(p): (w[0] - a) ** 2), [0], (0, 1))  # noqa: B008


@pytest.mark.parametrize(("size", "x", "y"), [(1, 1, 1), (1e-20, 1, 1), (1, 1e6, 1e6), (1e9, 1e-7, 1e4)])
@pytest.mark.parametrize("depth", [1, 1e-12])
def test_critical_points_are_found_at_any_scale(size, x, y, depth):
    def loss(w):
        return size * ((w[0] / x - 1) ** 2 + depth * (((w[1] / y) ** 2 - 1) ** 2 + w[1] / y / 10))

    found = fl.Model(loss, coordinates=["x", "y"]).critical_points()
    assert sorted(np.array(one.point)[1] / y for one in found) == pytest.approx(
        sorted(np.roots([4, 0, -4, 0.1]))
    )


def test_a_large_start_is_followed():
    (found,) = fl.Model(lambda w: (w[0] - 2000) ** 2).critical_points([[1999]])
    assert np.array(found.point) == [2000]


def test_a_tiny_gradient_is_no_critical_point():
    model = fl.Model(output=lambda w, x: w[0] * np.exp(-w[1] * x), data=([0, 500, 1000], [3, 2, 1]))
    with pytest.raises(fl.AccuracyError, match="did not converge"):
        model.critical_point([1, 1])


@pytest.mark.parametrize(("across", "up"), [(1, 1), (1e-4, 1e5)])
def test_the_plateau_is_the_best_unit_at_any_scale(across, up):
    x = np.linspace(-3, 3, 61)
    y = np.sin(9 * x) + 0.3 * np.sin(x)
    plateau = fl.Perceptron(data=(x * across, y * up), activation=np.sin).plateau()
    assert plateau.loss / up**2 <= np.mean((y - np.sin(9 * x)) ** 2) / 2


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, 1000), (1e6, 0)])
def test_folds_are_found_at_any_scale_of_the_weights(scale, offset):
    def loss(x, p):
        return x**4 / 4 - x**2 / 2 - p * x

    guess = [offset - 1.3 * scale]
    branch = fl.continuation(lambda p: fl.Model(lambda w: loss((w[0] - offset) / scale, p)), guess, (-1, 1))
    assert [change.parameter for change in branch.changes] == pytest.approx(np.array([2, -2]) / 27**0.5)


def test_a_narrow_dip_of_an_eigenvalue_shows_in_its_tails():
    def family(p):
        return fl.Model(lambda w: w[0] ** 4 + (1 - 2 / (1 + ((p - 0.37) / 0.001) ** 2)) * w[0] ** 2)

    assert [x.parameter for x in fl.continuation(family, [0], (0, 1)).changes] == pytest.approx(
        [0.369, 0.371]
    )

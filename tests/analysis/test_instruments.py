"""Critical points, continuation and the slow manifold."""

import mpmath
import numpy as np
import pytest
from plain_networks import PlainNetwork, wavy

import flowlab as fl

POS, THREE = fl.Perceptron("pos"), [(10, 0.4), (5, 4), (3, 1.2)]


def bowl(loss, size=2):
    return fl.Model(loss, coordinates=[*"xyz"[:size]])


def test_the_end_of_a_run_is_refined_onto_the_overlap_line():
    found = POS.critical_point(fl.integrate(POS, "plain", POS.near_overlap(0.1, 1.5), 10), digits=30)
    u, z, s, r = found.point.in_chart("overlap", 30)
    plateau = POS.plateau(30)
    assert u == 0 and max(abs(s - plateau.s), abs(r - plateau.r), abs(found.loss - plateau.loss)) < 1e-29
    assert (found.index, found.nullity, found.eigenvalues[0]) == (0, 1, 0) and abs(z - 1.5) < 0.2
    assert POS.critical_point(POS.near_overlap(1e-3, 0.5)).index == 1


def test_a_tiny_eigenvalue_is_told_from_a_zero():
    assert bowl(lambda x: (x[0] - x[1] ** 2) ** 2 + x[1] ** 4).critical_point([0.2, 0.3]).nullity == 1
    found = bowl(lambda x: x[0] ** 2 + x[1] ** 4 + 1e-60 * x[1] ** 2).critical_point([0.2, 0.3])
    assert found.nullity == 0 and found.eigenvalues == pytest.approx([2e-60, 2], rel=1e-15, abs=0)
    single = fl.Perceptron("in")
    found = single.critical_point(single.near_overlap(0.01, 0.3))
    assert (found.loss, found.index, found.nullity) == (0, 0, 2)


def test_a_guess_that_leads_nowhere_says_so():
    for loss in (lambda x: np.exp(x[0]), lambda x: x[0] ** 3 + x[0]):
        with pytest.raises(fl.AccuracyError, match="did not converge"):
            bowl(loss, 1).critical_point([0.3])


def test_a_search_lists_each_point_once():
    found = bowl(lambda x: (x[0] ** 2 - 1) ** 2 + (x[1] ** 2 - 2) ** 2).critical_points()
    assert [(p.loss, p.index) for p in found] == [(0, 0), (1, 1), (4, 1), (5, 2)]
    kinds = {(round(p.loss, 7), p.index, p.nullity) for p in POS.critical_points(100)}
    assert {(0, 0, 0), (0.2657285, 0, 1), (0.2657285, 1, 1)} <= kinds


def test_each_unit_of_a_smaller_network_has_its_K():
    student = fl.Perceptron(THREE, units=3)
    plateau = student.plateau(25, units=2)
    pair = np.r_[plateau.s, plateau.r].astype(float)
    assert abs(PlainNetwork.of_teacher(THREE, 2, "erf", nodes=801).gradient(pair)).max() < 1e-12
    assert plateau.loss < student.plateau().loss and plateau.K.shape == (2, 1, 1)
    for unit in range(2):
        with mpmath.workdps(30):
            excess = student.loss(student.near_overlap(1e-8, 0.5, split=unit), digits=30) - plateau.loss
        assert float(excess) == pytest.approx(-0.375e-16 * float(plateau.K[unit, 0, 0]), rel=1e-6, abs=0)


def test_a_branch_goes_round_its_folds():
    branch = fl.continuation(
        lambda b: bowl(lambda x: x[0] ** 4 / 4 - x[0] ** 2 / 2 - b * x[0], 1), [-1.3], (-1, 1), digits=25
    )
    assert [(c.index, c.is_fold) for c in branch.changes] == [(1, True), (0, True)]
    assert branch.y[:, 0] ** 3 - branch.y[:, 0] == pytest.approx(branch.parameter, abs=1e-14)
    with mpmath.workdps(30):
        assert abs(branch.changes[0].parameter - 2 / mpmath.sqrt(27)) < 1e-25 and branch.parameter[-1] == 1


def test_the_plateau_changes_stability_where_K_changes_sign():
    def family(b):
        return fl.Perceptron([(10, 0.4), (5, 4), (b, 1.2)])

    (change,) = fl.continuation(family, family(-5).near_overlap(0, 0.5), (-5, -7)).changes
    assert change.parameter == pytest.approx(-6.474846, abs=1e-6) and (change.index, change.is_fold) == (
        0,
        False,
    )
    assert abs(family(change.parameter).plateau().K) < 1e-15


def test_a_singular_continuation_says_so():
    with pytest.raises(fl.AccuracyError, match="singular at its start"):
        fl.continuation(lambda b: bowl(lambda x: x[0] ** 3 + b * x[0], 1), [0], (0, 1))
    with pytest.warns(fl.FlowWarning, match="infinity"):
        fl.continuation(lambda b: bowl(lambda x: b * x[0] ** 2 / 2 - x[0], 1), [1], (1, -1))


@pytest.mark.parametrize("order", [1, 2, 5])
def test_the_defect_falls_as_the_next_power_of_u(order):
    manifold = POS.slow_manifold(order)
    powers = np.log10(manifold.defect(1e-4, 1.5) / manifold.defect(1e-5, 1.5))
    assert powers == pytest.approx([order + 1] * 2, abs=1e-2)


@pytest.mark.parametrize("model", [POS, fl.Perceptron(data=wavy(9), activation="tanh")], ids=["erf", "data"])
def test_a_run_on_the_manifold_has_no_fast_transient(model):
    manifold, plateau = model.slow_manifold(4), model.plateau()
    start = manifold.point(1e-3, 0.5)
    assert manifold.series(0.5)[2, 1] == pytest.approx(
        -model.spectrum(model.near_overlap(0, 0.5), "hessian")[0 if plateau.K > 0 else 1], rel=1e-13
    )
    assert manifold.velocity(1e-3, 0.5) == pytest.approx(
        fl.velocity(model, "plain", start, "overlap")[:2], rel=1e-7, abs=1e-15
    )
    u, z, s, r = end = fl.integrate(model, "plain", start, 0.5, digits=14).in_chart("overlap")[-1]
    assert (
        end == pytest.approx(np.array(manifold.point(u, z)), abs=1e-13)
        and abs(s - plateau.s) + abs(r - plateau.r) > 1e-6
    )


def test_on_a_teacher_of_one_unit_the_first_term_is_the_projected_coefficient():
    plain, z = PlainNetwork.of_teacher([(1, 1)], 1, "erf"), 0.3
    x, tangents = plain.x[:, 0], plain.jacobian(np.ones(2))
    J = -(x**3) * np.sqrt(2 / np.pi) * np.exp(-x * x / 2)
    PJ = J - np.linalg.solve(plain.fisher(np.ones(2)), tangents @ (plain.shares * J)) @ tangents
    c = (1 - z * z) ** 2 / (1 + z * z) * (plain.shares @ PJ**2) / 16
    assert fl.Perceptron("in").slow_manifold(3).series(z)[2] == pytest.approx([0, 0, 0, -c], rel=1e-12, abs=0)


@pytest.mark.parametrize(("teacher", "u"), [("pos", 0.02), ("neg", -0.02)])
def test_the_edge_parts_the_trapped_starts_from_the_rest(teacher, u):
    model, left = fl.Perceptron(teacher), fl.loss_below(0.99, of="plateau")
    manifold = model.slow_manifold(4)
    width = manifold.edge(u) - 1
    runs = [
        fl.integrate(model, "plain", manifold.point(u, 1 + width * k), 1e12, events=left, rtol=1e-10)
        for k in (0.9999, 1.0001)
    ]
    assert [run.end.reason for run in runs] == ["event", "reached"]


def test_many_points_at_once():
    points = POS.near_overlap(np.geomspace(1e-12, 1, 10)[:, None], np.linspace(-2, 2, 5))
    for name in ("loss", "gradient"):
        single = np.array([getattr(POS, name)(point) for point in points])
        assert getattr(POS, name)(points).reshape(single.shape) == pytest.approx(single, rel=1e-15, abs=0)
    weights = points.in_chart()
    assert weights.shape == (10, 5, 4) and POS.loss(weights) == pytest.approx(POS.loss(points), rel=1e-13)
    assert POS.loss([points[0], points[1]], digits=20)[1] == POS.loss(points[1], digits=20)

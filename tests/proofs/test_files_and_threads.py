"""No ball misses the truth, and a proof vouches for every table of a file."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import mpmath
import numpy as np
import pytest
from flint import arb, ctx

import flowlab as fl


def test_pi_has_all_its_digits_wherever_it_is_given():
    ball = fl.solve(lambda t, y, k: -k * y, (0, mpmath.pi), [mpmath.pi], args=(mpmath.pi,)).prove().at(3)[0]
    with ctx.workprec(300):
        assert ball.overlaps(arb.pi() * (-3 * arb.pi()).exp()) and ball.rad() < 1e-19


def test_a_zero_numerator_hides_no_cut():
    def event(t, y):
        return np.arctan2(0, y[0]) - 4 * t + 0.5

    proof = fl.solve(lambda t, y: [-1], (0, 1), [-1], events=[event], rtol=1e-8).prove()
    assert float(proof.events[0].t.mid()) == pytest.approx((math.pi + 0.5) / 4, rel=1e-14)
    with pytest.raises(fl.AccuracyError, match="could not be proved"):
        fl.solve(lambda t, y, a: [np.arctan2(a, y[0] - 9)], (0, 1), [1], args=(0,)).prove()


def test_threads_prove_as_if_alone():
    run, before = fl.solve(lambda t, y: -y * y, (0, 1), [1]), (ctx.prec, ctx.cap)
    with ThreadPoolExecutor(2) as pool:
        together = [proof.digits for proof in pool.map(run.prove, [15, 25])]
    assert together == [run.prove(15).digits, run.prove(25).digits] and (ctx.prec, ctx.cap) == before


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-8}])
def test_each_altered_table_is_named(options, tmp_path):
    model = fl.Perceptron("pos")
    fl.integrate(model, "plain", model.near_overlap(0.5, 0.3), 0.01, **options).save(tmp_path / "run.h5")
    assert fl.load(tmp_path / "run.h5").prove().deviation < 1e-6
    for place in [
        "loss",
        "excess_loss",
        "charts/weights",
        "charts/overlap",
        "exact/charts/weights",
        "exact/loss",
    ]:
        with h5py.File(shutil.copy(tmp_path / "run.h5", tmp_path / "bad.h5"), "r+") as file:
            file[place][-1] = b"42" if "exact" in place else 42
        with pytest.raises(fl.AccuracyError, match=f"table.*'{place.split('/')[-1]}'"):
            fl.load(tmp_path / "bad.h5").prove()

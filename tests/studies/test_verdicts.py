"""An analysis that is given a wrong trajectory must say so."""

import shutil

import pytest

import flowlab as fl
from studies import _kit as kit
from studies import slowdown


@pytest.fixture
def computed(quick):
    return quick.folder("slowdown")


def surprises(folder):
    return {claim.name for claim in slowdown.analyse(kit.Stored(folder)).claims if not claim.as_expected}


@pytest.fixture
def surprises_with(computed, tmp_path):
    def replace(name, teacher, flow, t_end):
        folder = shutil.copytree(computed, tmp_path / "copy")
        model = fl.Perceptron(teacher)
        fl.integrate(model, flow, model.near_overlap(slowdown.U0, 0.3), t_end).save(folder / f"{name}.h5")
        return surprises(folder)

    return replace


COEFFICIENTS = {
    "z₀ = 0.3: c in du/dt = −cu³",
    "z₀ = 0.3: L/u⁴",
    "every start: the largest relative error of the projected c",
}
EXPONENTS = {"z₀ = 0.3: the power of t in u", "z₀ = 0.3: the power of t in L"}


def test_another_flow_fails_the_exponents_and_the_coefficients(surprises_with):
    assert surprises_with("plain_z0.3", "in", "natural", slowdown.NATURAL_END) == EXPONENTS | COEFFICIENTS


def test_a_teacher_one_percent_off_keeps_the_exponents_and_fails_the_coefficients(surprises_with):
    assert surprises_with("plain_z0.3", [(1.01, 1)], "plain", slowdown.PLAIN_END) == COEFFICIENTS


def test_a_run_stopped_before_the_laws_set_in_fails_them(surprises_with):
    assert surprises_with("plain_z0.3", "in", "plain", 1e6) == EXPONENTS | COEFFICIENTS


def test_the_plain_flow_does_not_pass_for_the_natural_one(surprises_with):
    flipped = surprises_with("natural_z0.3", "in", "plain", slowdown.PLAIN_END)
    assert flipped == {"z₀ = 0.3: the natural flow's rate of decay of L"}

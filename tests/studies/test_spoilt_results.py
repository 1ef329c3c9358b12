"""A spoilt result must fail its claim, and neither widen the tolerance nor choose another claim."""

import shutil

import numpy as np
import pytest

import flowlab as fl
from studies import _kit as kit
from studies import blowdown, clusters, depth, milnor, mixtures
from studies._escape import damping, ends, outcomes, proofs, routes, solvers
from studies._escape.cases import CASES, CUSP, HALVING, STEP


@pytest.fixture
def folder(quick, tmp_path):
    return shutil.copytree(quick.folder("escape"), tmp_path / "copy")


def change(folder, name, **columns):
    kit.Output(folder).save(name, **kit.Stored(folder).load(name) | columns)


def failures(claims):
    return [claim.name for claim in claims if not claim.as_expected]


def surprises(analyse, folder):
    return failures(analyse(kit.Stored(folder)).claims)


@pytest.mark.parametrize("share", [0.46, 0.999])
def test_a_solver_that_is_cut_off_does_not_reach_the_end(folder, share):
    run = kit.Stored(folder).load("radau_tight")
    kept = run["t"] <= share * run["t"][-1]
    change(folder, "radau_tight", t=run["t"][kept], y=run["y"][kept])
    assert surprises(solvers.analyse, folder) == [solvers.REACHES_THE_END.name]


@pytest.mark.parametrize("slope", [0, -0.2, -1 / 3])
def test_another_power_of_the_damping_fails(folder, slope):
    for case in CASES:
        change(folder, case.file("damped"), largest=(np.array(damping.DAMPINGS) / 1e-16) ** slope)
    assert surprises(damping.analyse, folder) == [f"{case}: {damping.CAPS_THE_WEIGHT.name}" for case in CASES]


def test_a_bad_far_run_does_not_excuse_a_bad_near_one(folder):
    change(folder, "outcomes", measured_t=kit.Stored(folder).load("outcomes")["measured_t"] * [0.5, 1.01])
    (name,) = surprises(outcomes.analyse, folder)
    assert "predicted time" in name


def test_a_continuation_that_stops_before_the_cusp_fails_both_passages(folder):
    fl.integrate(CUSP.model, "natural", CUSP.start(routes.NEAR), 1e-17).save(folder / "crossing.h5")
    enters, leaves = surprises(routes.analyse_plane, folder)
    assert "enters the cusp" in enters and "leaves the cusp" in leaves


def test_a_run_without_its_end_is_held_to_the_predicted_one(folder):
    fl.integrate(STEP.model, "natural", STEP.start(), 1e-5).save(folder / f"{STEP.file('exact')}.h5")
    expected = "the kind of the first end", "the power of t* − t in w", "the power of t* − t in v"
    assert surprises(ends.analyse, folder) == [f"{STEP}: {name}" for name in expected]


SOUND = {
    HALVING: {"reason": "reached", "t": "2", "first": "1e-6", "last": "-0.54", "c": "0"},
    CUSP: {"reason": "derivative_unit", "t": "2e-7", "first": "7e-6", "last": "6e-6", "c": "0.001"},
}


@pytest.mark.parametrize(
    ("case", "spoilt", "failing"),
    [
        (HALVING, {"reason": "step_unit", "last": "1e-7"}, "falls below 0.5"),
        (HALVING, {"last": "-0.4"}, "falls below 0.5"),
        (HALVING, {"last": "[-0.54 +/- 0.1]"}, "falls below 0.5"),
        (CUSP, {"reason": "reached", "last": "-0.1"}, "ends as a derivative unit"),
        (CUSP, {"reason": "step_unit"}, "ends as a derivative unit"),
        (CUSP, {"c": "0"}, "c is positive"),
        (CUSP, {"t": "1"}, "t* over"),
    ],
)
def test_a_proof_of_something_else_fails_the_same_claims(tmp_path, case, spoilt, failing):
    def claims(row):
        row = row | {"teacher": case.teacher, "z": case.z, "plateau": "1"}
        kit.Output(tmp_path).save("proofs", **{key: [value] for key, value in row.items()})
        return proofs.analyse(kit.Stored(tmp_path)).claims

    right, wrong = claims(SOUND[case]), claims(SOUND[case] | spoilt)
    assert [claim.name for claim in wrong] == [claim.name for claim in right]
    assert failures(right) == []
    (name,) = failures(wrong)
    assert failing in name


@pytest.mark.parametrize("teacher", milnor.STABLE_SIDE)
@pytest.mark.parametrize("width", [0.5, 1.9])
def test_a_wedge_of_another_width_fails_the_trapped_share(quick, tmp_path, teacher, width):
    folder = shutil.copytree(quick.folder("milnor"), tmp_path / "copy")
    starts = kit.Stored(folder).load("starts")
    spoilt = milnor.follow(teacher, width * starts["u"][:, None], starts["z"], rtol=1e-7)
    spoilt.save(folder / f"basin_{teacher}.h5")
    names = failures(milnor.basin(kit.Stored(folder), teacher)[0])
    assert any("trapped share" in name for name in names)
    assert f"{teacher}: {milnor.ON_THEIR_SIDE.name}" in names


def test_a_short_run_has_not_settled_on_the_elimination_set(tmp_path):
    model, out = blowdown.INSIDE, kit.Output(tmp_path)
    for z in blowdown.ASYMMETRIES:
        fl.integrate(model, "natural", model.near_overlap(blowdown.NEAR, z), 1).save(out.path(f"in{z:+}"))
    fl.integrate(model, "plain", model.near_overlap(blowdown.NEAR, blowdown.Z), 1).save(out.path("in_plain"))
    names = failures(blowdown.teacher_inside(kit.Stored(tmp_path))[1])
    assert sum("the last z, on" in name for name in names) == len(blowdown.ASYMMETRIES)


SURVEY = {
    "teacher": ["pos", "pos", "neg"],
    "units": [2, 3, 3],
    "predicted_height": [1e-6] * 3,
    "height": [1e-6] * 3,
    "plain_height": [1e-9] * 3,
    "outcome": ["step_unit"] * 3,
    "curve": ["step_unit", "", ""],
    "t": [4e-5, 16e-9, 1e-9],
}


@pytest.mark.parametrize(
    ("spoilt", "failing"),
    [
        ({"height": [1e-6, -1e-6, 1e-6]}, clusters.ABOVE),
        ({"plain_height": [1e-9, np.nan, 1e-9]}, clusters.TRAPPED),
        ({"outcome": ["step_unit", "work_limit", "step_unit"]}, clusters.DECIDED),
        ({"outcome": ["escape", "step_unit", "step_unit"]}, clusters.AS_THE_CURVE),
        ({"outcome": ["step_unit", "step_unit", "escape"]}, clusters.BARRED),
        ({"t": [4e-5, 8e-9, 1e-9]}, clusters.END_TIMES[3]),
    ],
)
def test_a_spoilt_survey_of_clusters_fails_one_claim(tmp_path, spoilt, failing):
    out = kit.Output(tmp_path)
    out.save("survey", **SURVEY | spoilt)
    out.save("nearer", units=[2, 3], t=[1e-5, 1e-9])
    assert failures(clusters.survey(kit.Stored(tmp_path))) == [failing.name]


def test_a_short_run_of_three_units_does_not_show_the_slowdown():
    run = fl.integrate(fl.Perceptron([(3, 1)], fixed_outputs=[1, 1, 1]), "plain", [0.9, 1.03, 1.2], 1e4)
    names = set(failures(clusters.slowdown(run)))
    assert names >= {clusters.SLOW.name, clusters.LAST_LOSS.name, clusters.LOJASIEWICZ.name}


def test_a_short_run_of_a_mixture_does_not_show_the_slowdown():
    model = fl.Mixture([(1, 0)])
    run = fl.integrate(model, "plain", mixtures.split(model, mixtures.U0, mixtures.SHARE), 100)
    names = set(failures(mixtures.slowdown(run, "short")))
    assert names >= {f"short: {mixtures.SLOW.name}", f"short: {mixtures.PREFACTOR.name}"}


def test_a_staircase_that_is_cut_off_fails_its_last_step_and_is_no_straight_line():
    run = fl.integrate(depth.linear_network(), "plain", np.tile(depth.A0 * np.eye(3).ravel(), 3), 700)
    names = failures(depth.staircase(run))
    assert depth.HALF_TIMES[2].name in names and depth.HALF_TIMES[1].name not in names
    assert len(failures(depth.straight_line(run, "plain"))) == 2

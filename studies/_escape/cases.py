"""The starts, events and colours that the parts share."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import flowlab as fl
from studies import _kit as kit

U0 = 1e-2
DAMPING, DAMPED = 1e-18, r"damped, $\lambda = 10^{-18}$"  # the damped run that is drawn, and its label
LEAVES, HALVES = fl.loss_below(1, of="plateau"), fl.loss_below(0.5, of="plateau")

# The theory drops terms of relative size u₀. Their coefficients are made of z₀, δ̇/γ̇ and 1/(|z₀| − 1), each
# at most 3 for the cases below, and this bounds a product of three.
FIRST_ORDER = 30

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = kit.COLOURS
END_COLOURS = {"step_unit": VERMILION, "derivative_unit": GREEN, "linear_unit": PURPLE}
END_COLOURS |= {"dead_unit": ORANGE, "escape": BLUE}

# As (v, w). Each is named after what its flow does, but for the one of three units, which escapes.
TEACHERS = {
    "three": [(1, 0.3), (-8, 3), (-8, 4)],
    "linear": [(10, 0.3), (1, 3)],
    "dying": [(-5, 0.3), (-9, 1.5), (7, 3), (-3, 10)],
    "halving": [(6, 0.3), (1, 0.7), (6, 3), (-3, 10)],
}


class Case(NamedTuple):
    """A teacher and an asymmetry. s and r start at the plateau's."""

    teacher: str
    z: float

    @property
    def model(self) -> fl.Perceptron:
        return fl.Perceptron(TEACHERS.get(self.teacher, self.teacher))

    def start(self, u: Any = U0) -> Any:
        return self.model.near_overlap(u=u, z=self.z)

    def file(self, what: str) -> str:
        return f"{what}_{self.teacher}{self.z:+}"

    def __str__(self) -> str:
        return f"{self.teacher}, z₀ = {self.z}".replace("-", "−")

    @property
    def label(self) -> str:
        return f"{self.teacher}, $z_0 = {self.z}$"


# Three starts on a stable segment, and one that has the third kind of end.
STEP, CUSP, STEP_THEN_CUSP, LINEAR = Case("pos", 1.5), Case("pos", -1.5), Case("neg", 0.3), Case("neg", -1.5)
CASES = (STEP, CUSP, STEP_THEN_CUSP, LINEAR)
ESCAPING, DYING, HALVING = Case("three", 0.3), Case("dying", -1.5), Case("halving", 1.5)
STYLES: dict[Case, dict[str, Any]] = {
    STEP: {"color": VERMILION, "marker": "o"},
    CUSP: {"color": GREEN, "marker": "s"},
    STEP_THEN_CUSP: {"color": ORANGE, "marker": "^"},
    LINEAR: {"color": PURPLE, "marker": "D"},
}


def in_words(reason: str) -> str:
    return reason.replace("_", " ")


def random_case(rng: np.random.Generator, units: int) -> tuple[fl.Perceptron, float]:
    """A teacher that has a plateau, and a z on its stable segment. No two of its w are within 20 %."""
    while True:
        v, w = (
            rng.choice([-1, 1], units) * rng.uniform(1, 10, units),
            np.sort(0.25 * 32 ** rng.uniform(size=units)),
        )
        model = fl.Perceptron(np.column_stack([v, w]).round(2))
        try:
            K = model.plateau().K.item()
        except fl.InputError:
            continue
        if min(w[1:] / w[:-1]) > 1.2:
            return model, round(rng.choice([-1, 1]) * rng.uniform(*((1.1, 3) if K > 0 else (0, 0.9))), 2)

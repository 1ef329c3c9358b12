import math
import threading

import numpy as np
import pytest

import flowlab as fl
from flowlab.sweeps import local

POS = fl.Perceptron("pos")


class Unreceivable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("held", [threading.Lock(), Unreceivable()], ids=["to send", "to receive"])
def test_an_event_that_pickle_fails_on_serves_a_sweep_of_any_size(held, monkeypatch):
    def event(t, y):
        return math.tanh(t - 0.25) if held else 0

    monkeypatch.setattr(local, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(local, "_STARTUP_SECONDS", 0)
    starts = POS.near_overlap(u=np.linspace(0.3, 1, 12), z=0.5)
    sweep = fl.sweep(POS, "plain", starts, 1, rtol=1e-6, events=event, workers=2)
    np.testing.assert_allclose(sweep.event_times[:, 0], 0.25, rtol=1e-6)

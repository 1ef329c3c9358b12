"""The float64 tables are the exact ones, rounded."""

import numpy as np
import pytest

import flowlab as fl


@pytest.mark.parametrize("digits", [6, 20, 35])
@pytest.mark.parametrize("t_span", [(0, 7), (1e6, 1e6 - 7)])
def test_rows_at_chosen_times(digits, t_span):
    times = np.linspace(*t_span, 71).round(1)
    run = fl.solve(lambda t, y: [y[1], -y[0]], t_span, [0, 1], digits=digits, t_eval=times)
    assert (run.t == times).all()
    np.testing.assert_allclose(run.y, run.exact.y.astype(float), rtol=0, atol=2.3e-16)
    elapsed = np.sign(t_span[1] - t_span[0]) * np.arange(71) / 10
    np.testing.assert_allclose(run.y[:, 0], np.sin(elapsed), rtol=0, atol=max(10.0**-digits, 1e-15))


@pytest.mark.parametrize("chart", ["weights", "overlap", "blowdown"])
def test_rows_in_a_chart(chart):
    model = fl.Perceptron("pos")
    run = fl.integrate(model, "plain", model.near_overlap("1e-9", 0.5), 1e3)
    np.testing.assert_allclose(run.in_chart(chart), run.exact.in_chart(chart).astype(float), rtol=4.5e-16)

"""The Fisher matrix of two erf units as they come to overlap."""

import numpy as np
from bokeh.models import Range1d

import flowlab as fl
from flowlab.explore.views.drawing import BLUE, COLOURS, GREY, View, axes, dashed, points


def fisher_spectrum(z: float, s: float, r: float) -> View:
    if abs(z) == 1:
        raise fl.InputError(
            f"At z = {z:g} one unit has no output, so G is singular at every u. Choose another z."
        )
    # G does not depend on the teacher, so any will do.
    model, u = fl.Perceptron("in"), np.geomspace(1e-4, 0.1, 7)
    spectra = np.array([model.spectrum(model.near_overlap(x, z, s, r)) for x in u])
    powers = np.log(spectra[1] / spectra[0]) / np.log(u[1] / u[0])
    eigenvalues = axes("The four eigenvalues of G", "distance u", "eigenvalue", log="xy")
    for k, (name, power) in enumerate((("least", 6), ("second", 2), ("third", 0), ("greatest", 0))):
        points(eigenvalues, name, u, spectra[:, k], COLOURS[k])
        dashed(eigenvalues, "theory: u⁶, u², 1 and 1", u, spectra[0, k] * (u / u[0]) ** power, GREY)

    _, vectors = np.linalg.eigh(model.fisher(model.near_overlap(0, z, s, r)))
    null, places = np.array([[1 - z, -1 - z, 0, 0], [0, 0, 1, -1]]), [1, 2, 3, 4]
    shares = axes(
        "The two directions in which G vanishes at u = 0", "weight", "its share of those directions"
    )
    # With room for a mark at 0 or 1.
    shares.y_range = Range1d(start=-0.05, end=1.05)
    shares.xaxis[0].update(ticker=places, major_label_overrides={1: "w₁", 2: "w₂", 3: "v₁", 4: "v₂"})
    theory = np.sum(null.T**2 / np.sum(null**2, axis=1), axis=1)
    points(shares, "theory: s and r stay fixed", places, theory, GREY, "square").glyph.update(size=15)
    points(shares, "from G", places, np.sum(vectors[:, :2] ** 2, axis=1), BLUE)
    paragraphs = [
        f"Two of its four eigenvalues vanish, as u to the powers {powers[0]:.2f} and {powers[1]:.2f}. At "
        f"u = 0.01 the greatest is already {spectra[4, -1] / spectra[4, 0]:.2e} times the least, and "
        "ordinary floating point can solve with G only up to a ratio of about 1e16.",
        "G depends on the student's weights alone, so this is the same for every teacher.",
    ]
    return View(paragraphs, [eigenvalues, shares])

"""The Fisher matrix near the singular set.

How does the perceptron's Fisher matrix G degenerate where two units overlap, and is it the Hessian there?

The teacher is pos, z = 1.5, and s and r are the plateau's. Near the overlap, f = rφ(sx) + (r/8)δJ +
(r/24)γφ‴x³ + O(u⁴), with J = φ″x². So in the blow-down chart G should tend to Γ, the matrix of the mean
products of f's four derivatives by δ, γ, s and r. Γ also fixes the coefficients of G's small eigenvalues in
the weights. Γ and all the other predictions come from quadrature, and the measurements from closed forms.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import mpmath
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator
from scipy.special import erf

import flowlab as fl
from studies import _kit as kit

Z, GENERIC = 1.5, np.array([0.7, 2.0, 3.0, 5.0])
DIGITS = 100  # enough for a remainder of order u⁴ at u = 1e-20
ROUNDING = 1e-14  # a few float64 operations, relative to a matrix's norm
QUADRATURE = 1e-10  # the same through Γ, whose condition number is about 10⁴
POS, IN = fl.Perceptron("pos"), fl.Perceptron("in")
INPUTS = 3
WIDE = fl.Perceptron([(1, [1, 0, 0]), (1, [0, 1, 0])])

# The trapezoidal rule converges geometrically on a Gaussian average.
X, STEP = np.linspace(-12, 12, 2401, retstep=True)
MASS = STEP * np.exp(-(X**2) / 2) / np.sqrt(2 * np.pi)
TEACHER = sum(v * erf(w * X / np.sqrt(2)) for v, w in POS.teacher)

TERMS = (
    *kit.terms.PERCEPTRON,
    kit.Term(
        "Block-diagonal $G$",
        "$G$ without its entries between an input weight and an output weight.",
        ["block-diagonal", "blocks"],
    ),
    kit.Term(
        "Null direction",
        "An eigenvector with the eigenvalue zero. Vectors of weights are written in the order $(w_1, w_2, "
        "v_1, v_2)$.",
    ),
    kit.Term("Generic point", "A point far from the singular region: $w = (0.7, 2)$ and $v = (3, 5)$."),
)


def unit(w: float) -> np.ndarray:
    """φ(wx) and its first three derivatives in w, at the nodes."""
    a = w * X
    slope = np.sqrt(2 / np.pi) * np.exp(-(a**2) / 2)
    return np.array([erf(a / np.sqrt(2)), slope * X, -a * slope * X**2, (a**2 - 1) * slope * X**3])


def remainders(point: fl.Point) -> list[float]:
    """f at x = ½, less its expansion: as printed, with the factor r, and with the cubic term too."""
    (w1, w2, v1, v2), (delta, gamma, s, r) = (point.in_chart(c, DIGITS) for c in ("weights", "blowdown"))
    with mpmath.workdps(DIGITS):
        rest = sum(v * mpmath.erf(w / mpmath.sqrt(8)) for v, w in ((v1, w1), (v2, w2), (-r, s)))
        slope = 2 * mpmath.npdf(s / 2)
        second, third = -delta / 8 * slope * s / 8, gamma / 24 * slope * (s**2 / 4 - 1) / 8
        return [float(abs(rest - terms)) for terms in (second, r * second, r * (second + third))]


def block_spectrum(point: fl.Point) -> list[float]:
    """The eigenvalues of G without the products of an input weight and an output weight."""
    fisher = POS.fisher(point, digits=DIGITS)
    fisher[:2, 2:] = fisher[2:, :2] = 0
    with mpmath.workdps(DIGITS):
        return sorted(map(float, mpmath.eigsy(mpmath.matrix(fisher.tolist()), eigvals_only=True)))


def compute(out: kit.Output) -> None:
    plateau, u = POS.plateau(), np.array([float(f"1e-{k}") for k in range(21)])
    u = u[:: out.choose(quick=2, full=1)]
    points = POS.near_overlap(u=u, z=Z)
    out.save(
        "approach",
        u=u,
        s=plateau.s,
        r=plateau.r,
        spectrum=[POS.spectrum(point) for point in points],
        blocks=[block_spectrum(point) for point in points],
        blowdown=[POS.fisher(point, "blowdown") for point in points],
        remainders=[remainders(point) for point in points],
    )

    def matrices(
        name: str, model: fl.Model, point: fl.Point | Sequence[float] | np.ndarray, chart: str = "weights"
    ) -> None:
        out.save(name, fisher=model.fisher(point, chart), hessian=model.hessian(point, chart))

    matrices("generic", POS, GENERIC)
    matrices("overlap", POS, POS.near_overlap(u=0, z=Z))
    matrices("overlap_chart", POS, POS.near_overlap(u=0, z=Z), "overlap")
    matrices("unstable", POS, POS.near_overlap(u=0, z=0.3))
    matrices("eliminated", POS, np.r_[plateau.s, 0.5, plateau.r, 0])
    matrices("wide", WIDE, WIDE.near_overlap(u=[0] * INPUTS, z=Z))
    matrices("in_overlap", IN, IN.near_overlap(u=0, z=Z))
    matrices("in_eliminated", IN, [1, 0.5, 1, 0])

    orders = [0, 1, 2, 3], [1, 0, 2, 3], [0, 1, 3, 2], [1, 0, 3, 2]
    signs = itertools.product([1, -1], repeat=4)
    out.save("images", loss=[POS.loss(GENERIC[order] * sign) for sign in signs for order in orders])


def eigenvalue_laws(near: kit.Table, gram: np.ndarray) -> dict[str, tuple[np.ndarray, int, float]]:
    """The measured values, with the power of u and the factor that they should have."""
    r, spectrum = near["r"], near["spectrum"]
    # A step in z moves γ alone, once u, s and r have made up for the rest. A step in u moves δ.
    without_gamma = np.delete(np.delete(gram, 1, 0), 1, 1)
    return {
        "smallest eigenvalue": (spectrum[:, 0], 6, 2 / r**2 / np.linalg.inv(gram)[1, 1]),
        "next eigenvalue": (
            spectrum[:, 1],
            2,
            8 * (1 - Z**2) ** 2 / (1 + Z**2) / np.linalg.inv(without_gamma)[0, 0],
        ),
        "determinant": (spectrum.prod(axis=1), 8, 16 * (1 - Z**2) ** 2 / r**2 * np.linalg.det(gram)),
    }


def small_eigenvalues(near: kit.Table, gram: np.ndarray) -> tuple[list[kit.Claim], list[kit.Claim]]:
    """The claims on G in the weights, and those on its diagonal blocks and on the blow-down chart."""
    u, blocks, claims = near["u"], near["blocks"], []
    for name, (values, power, factor) in eigenvalue_laws(near, gram).items():
        claim = f"G's {name} over $u^{power}$, at u = {u[-1]:g}"
        claims.append(kit.close(claim, factor, values[-1] / u[-1] ** power, rtol=QUADRATURE))
        claims.append(order(f"G's {name}", power, u, values))
    of_blocks = [order(f"block-diagonal G's eigenvalue {k + 1}", 2, u, blocks[:, k]) for k in (0, 1)]

    gaps = np.linalg.norm(near["blowdown"] - gram, axis=(1, 2)) / np.linalg.norm(gram)
    return claims, [
        *of_blocks,
        kit.at_most(f"blow-down chart: |G − Γ| / |Γ|, at u = {u[-1]:g}", ROUNDING, gaps[-1]),
    ]


def order(name: str, power: int, u: np.ndarray, values: np.ndarray) -> kit.Claim:
    """The exponent up to u = 1e-8, where the next term of the series is smaller by about zu."""
    slope = kit.fit_power_law(u[u <= 1e-8], values[u <= 1e-8]).slope
    return kit.close(f"{name}: the power of u", power, slope, atol=Z * 1e-8)


def expansion(near: kit.Table) -> tuple[kit.Claim, kit.Misprint]:
    u, (printed, corrected, cubic) = near["u"], near["remainders"].T
    name = "remainder of the second-order expansion"
    return order("remainder of the third-order expansion", 4, u, cubic), kit.Misprint(
        "(12.139)",
        r"$f = r\varphi + \frac{1}{8}(1 - z^2)u^2J + O(u^3)$",
        r"$f = r\varphi + \frac{r}{8}(1 - z^2)u^2J + O(u^3)$",
        replace(order(f"{name}, as printed", 3, u, printed), expected=False),
        order(name, 3, u, corrected),
    )


def nullity(matrix: np.ndarray) -> int:
    return len(matrix) - int(np.linalg.matrix_rank(matrix, rtol=ROUNDING))


def null_spaces(stored: kit.Stored) -> tuple[list[kit.Claim], kit.Misprint]:
    overlap, dead, wide = (stored.load(name)["fisher"] for name in ("overlap", "eliminated", "wide"))
    blocks, losses = overlap * np.kron(np.eye(2), np.ones((2, 2))), stored.load("images")["loss"]
    along, apart = [0, 0, 1, -1], [1 - Z, -1 - Z, 0, 0]

    def annuls(name: str, matrix: np.ndarray, *vectors: Sequence[float]) -> kit.Claim:
        return kit.at_most(name, ROUNDING, abs(np.array(vectors) @ matrix).max() / np.linalg.norm(matrix))

    claims = [
        annuls("on $R_o$: G times (0, 0, 1, −1) and (v₂, −v₁, 0, 0), over |G|", overlap, along, apart),
        annuls("on $R_o$: the same for the block-diagonal G", blocks, along, apart),
        kit.equal(f"on $R_o$ with {INPUTS} inputs: null directions of G", INPUTS + 1, nullity(wide)),
        kit.equal("on $R_e$: null directions of G", 1, nullity(dead)),
        annuls("on $R_e$: G times (0, 1, 0, 0), over |G|", dead, [0, 1, 0, 0]),
        kit.equal("at a generic point: null directions of G", 0, nullity(stored.load("generic")["fisher"])),
        kit.equal(
            "of 64 flips and swaps of weights, those that keep L (each unit's sign, and their order)",
            8,
            np.sum(losses == losses[0]),
        ),
    ]
    return claims, kit.Misprint(
        "(12.126)–(12.127)",
        "the null directions of $G$ are those within $R$: one, on $R_o$",
        "two ($n + 1$ for $n$ inputs), since parting the units changes $f$ only at second order",
        kit.equal("on $R_o$: null directions of G, as printed", 1, nullity(overlap), expected=False),
        kit.equal("on $R_o$: null directions of G", 2, nullity(overlap)),
    )


def against_hessian(stored: kit.Stored, curvature: float) -> tuple[list[kit.Claim], list[kit.Misprint]]:
    def gap(name: str) -> np.ndarray:
        found = stored.load(name)
        return found["hessian"] - found["fisher"]

    (w1, w2, *v), size = GENERIC, np.linalg.norm(stored.load("generic")["hessian"])
    units = np.array([unit(w1), unit(w2)])
    _, mixed, second, _ = (units @ (MASS * (v @ units[:, 0] - TEACHER))).T
    residual = np.block([[np.diag(v * second), np.diag(mixed)], [np.diag(mixed), np.zeros((2, 2))]])
    claims = [
        kit.at_most(f"teacher “in”, on ${where}$: |H − G|", ROUNDING, np.linalg.norm(gap(f"in_{name}")))
        for where, name in (("R_o", "overlap"), ("R_e", "eliminated"))
    ]
    for name, z in (("overlap", Z), ("unstable", 0.3)):
        hessian = stored.load(name)["hessian"]
        negative = np.sum(np.linalg.eigvalsh(hessian) < -ROUNDING * np.linalg.norm(hessian))
        claims += [
            kit.equal(f"on $R_o$ at z = {z}: null directions of H", 1, nullity(hessian)),
            kit.equal(
                f"on $R_o$ at z = {z}: negative eigenvalues of H", int((1 - z**2) * curvature > 0), negative
            ),
        ]
    left, name = (
        [np.linalg.norm(gap("generic") - term) / size for term in (0, residual)],
        "at a generic point",
    )
    along_u, on_plateau = gap("overlap_chart")[0, 0], "on the plateau: H − G along u"
    return claims, [
        kit.Misprint(
            "(12.32)",
            r"$G = \nabla\nabla L$",
            r"$\nabla\nabla L = G + \langle(f - f_0)\nabla\nabla f\rangle$",
            kit.at_most(f"{name}: |H − G| / |H|, as printed", ROUNDING, left[0], expected=False),
            kit.at_most(f"{name}: |H − G − ⟨(f − f₀)∇∇f⟩| / |H|", ROUNDING, left[1]),
        ),
        kit.Misprint(
            "§12.1.3",
            "$H = G$ in the singular regions",
            "only for a teacher in $R$; on the plateau $H - G$ is $-(1 - z^2)K$ along $u$",
            kit.close(f"{on_plateau}, as printed", 0, along_u, atol=QUADRATURE, expected=False),
            kit.close(on_plateau, -(1 - Z**2) * curvature, along_u, atol=QUADRATURE),
        ),
    ]


def draw_eigenvalues(near: kit.Table, gram: np.ndarray, axes: list[Axes]) -> None:
    u, spectrum, blocks, laws = near["u"], near["spectrum"], near["blocks"], eigenvalue_laws(near, gram)
    for (name, (values, power, factor)), marker in zip(laws.items(), kit.MARKERS, strict=False):
        axes[0].loglog(u, values, marker, label=f"{name}, $u^{power}$")
        axes[0].plot(u, factor * u**power, **kit.THEORY, label="from $\\Gamma$" if power == 8 else None)
    axes[0].set(xlabel="$u$", ylabel="eigenvalue or determinant of $G$")

    regular = np.linalg.cond(near["blowdown"])
    axes[1].loglog(u, spectrum[:, -1] / spectrum[:, 0], "o", label="in the weights")
    axes[1].plot(u, blocks[:, -1] / blocks[:, 0], "s", label="its diagonal blocks")
    axes[1].plot(u, regular, "^", label="in the blow-down chart")
    axes[1].axhline(np.linalg.cond(gram), **kit.THEORY, label="$\\Gamma$")
    axes[1].set(xlabel="$u$", ylabel="condition number of $G$")


def draw_expansion(near: kit.Table, axes: Axes) -> None:
    u, (printed, corrected, cubic) = near["u"], near["remainders"].T
    forms = ("as printed", printed, 2), ("with $r$", corrected, 3), ("and the cubic term", cubic, 4)
    for (label, values, power), marker in zip(forms, kit.MARKERS, strict=False):
        axes.loglog(u, values, marker, label=f"{label}, $u^{power}$")
        axes.plot(u, values[-1] * (u / u[-1]) ** power, **kit.THEORY)
    axes.set(xlabel="$u$", ylabel="remainder of $f(1/2)$")


def draw(near: kit.Table, gram: np.ndarray) -> kit.Plate:
    figure, axes = kit.panels(1, 3, height=3)
    draw_eigenvalues(near, gram, axes)
    draw_expansion(near, axes[2])
    for panel in axes:
        panel.legend()
        panel.yaxis.set_major_locator(FixedLocator([10.0**k for k in range(-200, 200, 20)]))
    caption = (
        "(a) G's two small eigenvalues and its determinant, under laws with no fitted constant. (b) Keeping "
        "only the blocks of G hides most of its degeneracy, and the blow-down chart removes it. (c) What "
        "three expansions of f leave over, with lines of the stated slopes."
    )
    return kit.Plate("fisher", figure, caption)


def draw_null_spaces(stored: kit.Stored) -> kit.Plate:
    places = {
        "generic": "generic\npoint",
        "overlap": f"$R_o$\n{Z}",
        "unstable": "$R_o$\n0.3",
        "eliminated": "$R_e$",
        "in_overlap": "$R_o$\n“in”",
        "in_eliminated": "$R_e$\n“in”",
    }
    figure, panels = kit.panels(1, 2, height=3.1)
    for axes, key, symbol in zip(panels, ("fisher", "hessian"), "GH", strict=True):
        values = np.array([np.linalg.eigvalsh(stored.load(name)[key]) for name in places])
        shares = values / values[:, -1:]
        x = np.add.outer(range(len(places)), np.linspace(-0.24, 0.24, 4))
        for shown, marker, label in (
            (shares > ROUNDING, "o", "positive"),
            (shares < -ROUNDING, "v", "negative"),
            (abs(shares) <= ROUNDING, "x", "zero, but for rounding"),
        ):
            axes.semilogy(x[shown], np.maximum(abs(shares[shown]), ROUNDING), marker, label=label)
        axes.set_xticks(range(len(places)), places.values())
        axes.set(ylabel=f"eigenvalues of ${symbol}$, over the largest")
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    caption = (
        "The sizes of the four eigenvalues of (a) G and (b) H, away from the singular region and on it. The "
        "teacher is pos, unless it is marked “in”. A number under $R_o$ is z. Each cross is a null "
        "direction. The two matrices agree only for the teacher “in”."
    )
    return kit.Plate("null_spaces", figure, caption)


def analyse(stored: kit.Stored) -> kit.Findings:
    near = stored.load("approach")
    u, r, spectrum, (phi, first, second, third) = near["u"], near["r"], near["spectrum"], unit(near["s"])
    tangents = np.array([r / 8 * second, r / 24 * third, r * first, phi])
    gram, curvature = (tangents * MASS) @ tangents.T, r / 4 * MASS @ ((TEACHER - r * phi) * second)

    (in_weights, elsewhere), (cubic, factor_row) = small_eigenvalues(near, gram), expansion(near)
    (null_claims, null_row), (hessian_claims, rows) = null_spaces(stored), against_hessian(stored, curvature)
    return kit.Findings(
        answer="As two units approach each other, two changes of the weights cease to affect the output, "
        "one of them far sooner than the other. The Fisher matrix there is the loss's curvature "
        "only if the teacher is a single unit.\n\n"
        f"Down to u = {u[-1]:g}, G's two small eigenvalues are {spectrum[-1, 0] / u[-1] ** 6:.3g} u⁶ "
        f"and {spectrum[-1, 1] / u[-1] ** 2:.3g} u², so its determinant goes as u⁸. A block-diagonal G has "
        f"u² for both. On $R_o$, G has {null_row.corrected.measured} null directions, and it is the Hessian "
        "only if the teacher lies in R. In the blow-down chart G is regular: its condition number tends to "
        f"{np.linalg.cond(near['blowdown'][-1]):.0f}, while in the weights it reaches "
        f"{spectrum[-1, -1] / spectrum[-1, 0]:.0e}.",
        figures=[
            draw(near, gram).with_claims(a=in_weights, b=elsewhere, c=[*factor_row.claims, cubic]),
            draw_null_spaces(stored).with_claims(
                a=[*null_row.claims, *null_claims], b=[*hessian_claims, *rows[0].claims, *rows[1].claims]
            ),
        ],
        terms=TERMS,
        misprints=[*rows, null_row, factor_row],
    )


if __name__ == "__main__":
    kit.run_script(__file__)

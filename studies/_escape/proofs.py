"""What is proved in ball arithmetic: two ends, two escapes, and the constant of the theorem."""

from __future__ import annotations

from flint import arb, ctx

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import CUSP, ESCAPING, HALVING, STEP, STEP_THEN_CUSP, Case
from studies._escape.rate_bound import rate_bound

_BITS = 256


def compute(out: kit.Output) -> None:
    ends: dict[Case, float] = out.choose(
        quick={CUSP: 1, ESCAPING: 2e-5}, full={CUSP: 1, STEP: 1, STEP_THEN_CUSP: 1, ESCAPING: 1, HALVING: 2}
    )
    rows: list[dict] = []
    for case, t_end in ends.items():
        proof = fl.integrate(case.model, "natural", case.start(), t_end).prove()
        with ctx.workprec(_BITS):
            first, last = proof.excess_loss([0, proof.end.t])
            plateau = proof.loss(0) - first
            has_bound = case in (CUSP, STEP_THEN_CUSP)
            c = (
                rate_bound(case.model.teacher, plateau, out.choose(quick=100, full=2))
                if has_bound
                else arb(0)
            )
        balls = {"t": proof.end.t, "first": first, "last": last, "plateau": plateau, "c": c}
        rows.append({"teacher": case.teacher, "z": case.z, "reason": str(proof.end.reason)})
        rows[-1] |= {name: ball.str(20) for name, ball in balls.items()}
    out.save("proofs", **{key: [row[key] for row in rows] for key in rows[0]})


def analyse(stored: kit.Stored) -> kit.Findings:
    table, claims, sentences = stored.load("proofs"), [], []
    for k, reason in enumerate(table["reason"]):
        case = Case(str(table["teacher"][k]), float(table["z"][k]))
        with ctx.workprec(_BITS):
            t, first, last, plateau, c = (
                arb(str(table[name][k])) for name in ("t", "first", "last", "plateau", "c")
            )
            share = 1 + last / plateau
        if reason == "reached":
            level = 0.5 if case == HALVING else 1
            claims.append(
                kit.equal(
                    f"{case}: proved, G stays invertible and L falls below {level:g} L₁",
                    True,
                    first > 0 and share < level,
                )
            )
            terms = " + ".join(f"{v}φ({w}x)" for v, w in case.model.teacher).replace("+ -", "− ")
            sentences.append(
                f"for the teacher {terms}, the flow meets no end "
                f"and has L/L₁ = {float(share):.8f} at t = {float(t):g}"
            )
        else:
            claims.append(kit.equal(f"{case}: proved, the flow ends above L₁", True, last > 0))
            sentences.append(f"{case} ends as a {reason.replace('_', ' ')} at t* = {t.str(16, radius=False)}")
        if c > 0:
            name = f"{case}: t*, against the theorem's (L₀ − L₁)/c with the proved c = {float(c):.3g}"
            claims.append(kit.at_most(name, float(first / c), float(t)))
    return kit.Findings(f"from u₀ = 0.01, {'; '.join(sentences)}.", claims, [])

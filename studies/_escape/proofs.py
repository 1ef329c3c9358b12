"""What is proved in ball arithmetic: two ends, two escapes, and the constant of the theorem."""

from __future__ import annotations

from flint import arb, ctx

import flowlab as fl
from studies import _kit as kit
from studies._escape.cases import CUSP, ESCAPING, HALVING, STEP, STEP_THEN_CUSP, Case, in_words
from studies._escape.rate_bound import rate_bound

_BITS = 256

# What each start is to show: how its flow ends above L₁, or the share of L₁ that it falls below.
ENDS = {CUSP: "derivative_unit", STEP: "step_unit", STEP_THEN_CUSP: "step_unit"}
LEVELS = {ESCAPING: 1, HALVING: 0.5}
WITH_BOUND = CUSP, STEP_THEN_CUSP

ENDS_ABOVE = {
    case: kit.expect.equal(f"{case}: proved, the flow ends as a {in_words(end)} above L₁", True)
    for case, end in ENDS.items()
}
FALLS_BELOW = {
    case: kit.expect.equal(f"{case}: proved, G stays invertible and L/L₁ falls below {level:g}", True)
    for case, level in LEVELS.items()
}
HAS_A_RATE = kit.expect.equal("proved, the theorem's rate c is positive", True)
ENDS_IN_TIME = kit.expect.at_most("t* over the theorem's (L₀ − L₁)/c, with the proved c", 1)


def compute(out: kit.Output) -> None:
    ends: dict[Case, float] = out.choose(
        quick={CUSP: 1, ESCAPING: 2e-5}, full={CUSP: 1, STEP: 1, STEP_THEN_CUSP: 1, ESCAPING: 1, HALVING: 2}
    )
    rows: list[kit.Table] = []
    for case, t_end in ends.items():
        proof = fl.integrate(case.model, "natural", case.start(), t_end).prove()
        with ctx.workprec(_BITS):
            first, last = proof.excess_loss([0, proof.end.t])
            plateau = proof.loss(0) - first
            c = (
                rate_bound(case.model.teacher, plateau, out.choose(quick=100, full=2))
                if case in WITH_BOUND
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
        if case in LEVELS:
            claims.append(FALLS_BELOW[case](reason == "reached" and first > 0 and share < LEVELS[case]))
        else:
            claims.append(ENDS_ABOVE[case](reason == ENDS[case] and last > 0))
        if case in WITH_BOUND:
            claims += [HAS_A_RATE(c > 0, of=case), ENDS_IN_TIME(float(t * c / first), of=case)]

        if reason == "reached":
            sentences.append(
                f"For the teacher {case}, the flow meets no end "
                f"and has L/L₁ = {float(share):.8f} at t = {float(t):g}"
            )
        else:
            sentences.append(
                f"For the teacher {case}, the flow ends as a {in_words(reason)} at t* = "
                f"{t.str(16, radius=False)}"
            )
        if case in WITH_BOUND:
            sentences[-1] += f", and the theorem's rate c is proved to be at least about {float(c):.3g}"
    return kit.Findings(f"These runs start from u₀ = 0.01. {'. '.join(sentences)}.", claims)

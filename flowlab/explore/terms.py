"""Explanations of the symbols that several pages show."""

LOSS = {"L": "The loss, which learning lowers. ∇L is its gradient by the weights."}
FISHER = {
    "G": "The Fisher matrix. It measures a step of the weights by how much that changes the model's "
    "distribution."
}
FLOWS = {
    "plain": "The plain gradient flow, whose velocity is −∇L.",
    "natural": "The natural gradient flow, whose velocity is −G⁻¹∇L.",
    "t": "The time of the flow. In on-line learning it is the sum of the gains so far.",
}
OVERLAP = {
    "w, v": "A unit's input weight and output weight. The network is f(x) = Σ v φ(wx), with x ~ N(0, 1).",
    "φ": "The activation. The chapter's is erf(a/√2).",
    "u": "The distance w₂ − w₁ of two units. At u = 0 they overlap, and act as one.",
    "z": "Their asymmetry (v₁ − v₂)/(v₁ + v₂). At z = ±1 one has no output, and beyond that their "
    "signs differ.",
    "s, r": "Their mean input weight, weighted by v, and the sum of their output weights.",
}
TEACHERS = {
    "in": "The teacher φ(x), which one unit fits.",
    "pos": "The teacher 10φ(0.4x) + 5φ(4x). With erf units its plateau attracts the plain flow where "
    "|z| > 1.",
    "neg": "The teacher 10φ(0.3x) − 10φ(x). With erf units its plateau attracts the plain flow where "
    "|z| < 1.",
}
OTHER_FLOWS = {
    "pinv": "The natural flow with a pseudo-inverse of G, which drops eigenvalues below 1e-9 of the "
    "greatest.",
    "absh": "The saddle-free Newton flow. In place of G it has the Hessian, with its eigenvalues "
    "made positive.",
}

"""The part of a proof that has to be trusted. It knows nothing of the solver, and checks what is proposed.

`docs/proofs.md` has the argument. Read the modules in this order: taylor_models, formulas, definiteness,
tubes, zeros, enclosure, roots.
"""

"""The search for a proof. Whatever it proposes, `flowlab.proofs.enclosures` checks."""

"""The search for a proof. Whatever it proposes, `flowlab.enclosures` checks."""

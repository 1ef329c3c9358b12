"""What can be read from a run: its plateaus, its law of decay, and the units that merge."""

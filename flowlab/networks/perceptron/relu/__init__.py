"""All that is true only of units that are linear on each side of zero."""

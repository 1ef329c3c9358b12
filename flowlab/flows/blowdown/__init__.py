"""The undamped natural flow of any number of units with scalar w, as a flow of their moments."""

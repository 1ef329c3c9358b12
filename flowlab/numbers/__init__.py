"""Numbers: exact input and its checks, the arithmetics of a run, and small matrices."""

"""Courses: which field the solver follows, in which chart, and what it does where that stops being right."""

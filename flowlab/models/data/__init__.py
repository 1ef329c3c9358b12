"""Data sets: from arrays, data frames and text files, held exactly."""

"""The integrator of hybrid systems: Radau IIA and Taylor steps, dense output, events and global error."""

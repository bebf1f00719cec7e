"""A kernel's schedules and their costs, derived from its statements."""

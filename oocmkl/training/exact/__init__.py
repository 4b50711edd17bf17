"""The exact solver's planner and runs, in this process or on a cluster."""

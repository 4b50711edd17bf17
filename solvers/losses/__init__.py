"""Losses: `box` for the exact solver, and `smooth` for the solver on centres."""

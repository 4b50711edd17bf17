"""A training job: its steps, progress and checkpoints, whatever the method."""

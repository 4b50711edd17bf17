"""The user's arrays, read in place."""

"""The kernel store."""

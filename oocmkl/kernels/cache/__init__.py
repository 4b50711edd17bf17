"""Whole columns of an expensive kernel matrix, kept in memory."""

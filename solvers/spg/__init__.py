"""Spectral projected gradient on the kernel weights."""

"""The hot loops that turn rows into kernel values."""

"""The row store, and the order of its rows."""

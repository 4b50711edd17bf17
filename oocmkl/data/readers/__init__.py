"""One reader for each form that a table comes in. `sheet.py` says what they share."""

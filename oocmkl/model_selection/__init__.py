"""All that takes more than one fit: folds, paths, searches, calibration and views' importance."""

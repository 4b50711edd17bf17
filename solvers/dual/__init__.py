"""The exact inner solver: SMO on the SVM's dual."""

"""A trained model: its scaling, its file and its predictions."""

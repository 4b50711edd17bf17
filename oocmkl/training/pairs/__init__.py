"""One against one: an exact problem for each pair of classes, on the rows of those two."""

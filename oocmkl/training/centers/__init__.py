"""Training on centres, in time linear in the rows and in memory that does not grow with them."""

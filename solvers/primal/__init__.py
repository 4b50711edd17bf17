"""The inner solver on centres: a quasi-Newton method in the primal, with a duality gap."""

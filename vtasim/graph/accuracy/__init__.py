"""How far a quantised model is from its floats, and where it can be trusted."""

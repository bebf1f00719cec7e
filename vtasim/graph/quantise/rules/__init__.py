"""How `integerise` chooses the integers of each kind of node."""

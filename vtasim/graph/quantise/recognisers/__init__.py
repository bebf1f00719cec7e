"""The steps of the pass `recognise`. Each gives a graph that computes the same floats."""

"""The precision `auto`: a search around the quantising passes."""

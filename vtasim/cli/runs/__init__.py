"""What commands do around a model's runs, which a Python caller does in a loop of its own."""

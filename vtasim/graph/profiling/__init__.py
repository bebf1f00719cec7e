"""What a network costs on a design, from its programs and with no input."""

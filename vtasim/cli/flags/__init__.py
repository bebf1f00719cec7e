"""What is parsed: the flags that commands share, and the values that they stand for."""

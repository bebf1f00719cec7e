"""What is printed. A report takes values, and knows nothing of the flags that gave them."""

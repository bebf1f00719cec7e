"""What goes into a model and comes out of it: pictures, arrays, data sets and class names."""

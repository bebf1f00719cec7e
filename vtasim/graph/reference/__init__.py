"""What each node computes, in NumPy or by onnxruntime. Devices are held to this, bit for bit."""

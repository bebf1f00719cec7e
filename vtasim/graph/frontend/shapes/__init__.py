"""Networks that are known by their shapes alone: built-in architectures and topology files."""

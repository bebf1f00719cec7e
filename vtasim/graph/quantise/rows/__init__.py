"""The rules that quantise a transformer for a design with the extension `rows`."""

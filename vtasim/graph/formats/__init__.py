"""Saved models. This folder alone knows the file's names, and what earlier releases wrote."""

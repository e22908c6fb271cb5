"""Measuring loops and callables, and showing the result."""

"""One run of a loop: reading inputs, scheduling chunks and collecting outcomes."""

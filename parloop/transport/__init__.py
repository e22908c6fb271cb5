"""What a body captures, and how objects get from one process to another."""

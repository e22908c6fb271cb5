"""What runs beside the body."""

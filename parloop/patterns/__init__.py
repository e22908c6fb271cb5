"""Classic patterns, written on the public interface alone."""

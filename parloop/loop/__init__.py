"""The Loop value, which describes work without running it."""

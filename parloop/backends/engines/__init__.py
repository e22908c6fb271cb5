"""Backends on engines that the user already has. Each is a thin file over `futures`."""

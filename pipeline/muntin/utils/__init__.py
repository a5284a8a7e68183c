"""Logging, errors, threads, signals and text formatting."""

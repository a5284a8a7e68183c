"""Pretraining of the detectors that muntin ships. README.md has the commands."""

"""Stages that read label files."""

"""Checking labels against their images, and reporting on a dataset as a whole."""

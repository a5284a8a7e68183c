"""Splitting a dataset into training and validation images, and sampling from it."""

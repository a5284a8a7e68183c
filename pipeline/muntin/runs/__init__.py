"""Run directories: their file names, locking, image history and migrations."""

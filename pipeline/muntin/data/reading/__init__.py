"""Reading label files into datasets."""

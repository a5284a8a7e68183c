"""Data augmentation stages."""

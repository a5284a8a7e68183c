"""The HTTP server of `muntin serve`. Nothing here imports torch."""

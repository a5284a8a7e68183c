"""Running an exported file. No torch."""

"""An exported file behind HTTP, or in batches. No torch."""

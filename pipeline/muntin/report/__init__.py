"""The HTML reports, the model card, and the commands' results as text. Nothing here imports torch."""

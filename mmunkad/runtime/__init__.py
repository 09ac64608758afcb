"""Images, files and drawing. Nothing here imports torch."""

"""The in-memory dataset, with its annotation formats, validation and splits."""

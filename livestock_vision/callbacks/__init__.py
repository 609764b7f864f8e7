"""Lightning callbacks, one per responsibility."""

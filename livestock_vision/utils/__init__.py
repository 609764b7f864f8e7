"""File I/O, the output directory, stored formats, progress bars and signal handling."""

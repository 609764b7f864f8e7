"""Image, video and camera I/O, input discovery, resizing and frame quality."""

"""The HTTP server and request checks that the labeling page and the dashboard share."""

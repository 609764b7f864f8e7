"""The labeling page (SAI in the pig paper) and its local HTTP server."""

"""The checkpoint format: metadata, lookup, loading and migration."""

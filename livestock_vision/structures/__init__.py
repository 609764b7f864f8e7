"""Masks, instances and box operations."""

"""Pen counts and gate crossings from per-frame `Instances`."""

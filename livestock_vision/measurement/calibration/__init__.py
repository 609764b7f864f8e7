"""Calibration of a fixed camera against tape measurements."""

"""Tracing, conversion, quantization and parity checks for exports."""

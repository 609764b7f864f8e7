"""The parts of `measure.py`. Each `evaluate_` function prints its tables and returns its metrics."""

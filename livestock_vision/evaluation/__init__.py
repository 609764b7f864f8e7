"""Instance matching, metrics and bootstrap confidence intervals."""

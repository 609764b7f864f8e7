"""HTML reports, figures, and CSV and LaTeX tables."""

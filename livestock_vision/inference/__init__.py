"""Loading trained models and running inference."""

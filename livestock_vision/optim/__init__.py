"""Optimizer construction and the learning rate scheduler."""

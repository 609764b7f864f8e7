"""Mask R-CNN and the ICNet backbone."""

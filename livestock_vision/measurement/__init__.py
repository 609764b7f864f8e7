"""Body measurement from a side view of an animal: segmentation, landmarks, stance checks and scale."""

"""LightningDataModules, datasets, transforms and samplers."""

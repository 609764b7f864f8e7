"""Plain PyTorch networks and their losses, with no Lightning and no file I/O.

This file imports nothing, so that `networks.stages` can be imported without torch.
"""

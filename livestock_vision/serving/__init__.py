"""The camera service of `livestock serve`."""

"""Recipes: the features of a capture, and the network for them. Nothing here needs torch."""

"""A trained model and its file. Nothing here imports torch, Ray, Flower or pandas."""

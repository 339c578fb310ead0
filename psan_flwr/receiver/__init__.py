"""One receiver's part in a federation. It knows nothing of Flower."""

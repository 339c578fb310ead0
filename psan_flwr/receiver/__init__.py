"""A receiver, and all training. It knows nothing of Flower, and alone imports torch."""

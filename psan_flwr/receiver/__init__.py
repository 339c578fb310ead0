"""One receiver's model: the CNN, training, picking and adapting, and the model file."""

"""Improving a model at its receiver: demonstrations, guessed labels and neighbours."""

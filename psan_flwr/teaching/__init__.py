"""Improving a model at its receiver: demonstrations, pseudo-labels and neighbours."""

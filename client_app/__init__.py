"""Flower's entry point for a receiver. It lives in the package, which a deployment ships."""

from psan_flwr.experiment.client import app

__all__ = ["app"]

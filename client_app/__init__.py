"""Flower's entry point for a receiver. The code is in the package, which a deployment ships."""

from psan_flwr.app.client import app

__all__ = ["app"]

"""Flower's entry point for the server. The code is in the package, which a deployment ships."""

from psan_flwr.app.server import app

__all__ = ["app"]

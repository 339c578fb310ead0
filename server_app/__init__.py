"""Flower's entry point for the server. It lives in the package, which a deployment ships."""

from psan_flwr.experiment.server import app

__all__ = ["app"]

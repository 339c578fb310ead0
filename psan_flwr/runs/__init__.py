"""Ways to start runs: in this process, on Flower's runtime, and as studies."""

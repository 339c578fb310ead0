"""The public `Model`, which can also listen and be exported, and loading it from a file."""

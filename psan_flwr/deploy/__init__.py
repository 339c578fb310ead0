"""Keys, certificates and compose folders for a deployment, and the start of its nodes."""

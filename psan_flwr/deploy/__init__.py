"""Keys, certificates and compose folders for a deployment."""

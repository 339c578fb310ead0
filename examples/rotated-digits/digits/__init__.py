"""Rotated digits: pSAN with a plain NumPy model and no Wi-Fi."""

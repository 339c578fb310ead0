"""The PSAN strategy and a client's side of it. Nothing here knows of Wi-Fi."""

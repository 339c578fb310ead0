"""What a network is given, and which network. Nothing here needs torch."""

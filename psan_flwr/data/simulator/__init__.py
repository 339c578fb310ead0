"""CSI from eq. 1-3 in Widar3's layout. It is physics only, and knows of no roles or methods."""

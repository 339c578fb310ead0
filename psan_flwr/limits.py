"""Limits on the size of inputs. docs/limits.md lists them together with those of captures."""

MOST_ROWS = 500_000
"""Of a manifest, or of a set of arrays. All of Widar3 has 270,000 captures."""
LARGEST_MANIFEST = 2**27  # bytes
LARGEST_SAMPLE = 2**24  # numbers: one of NTU-Fi has 700,000
LARGEST_UNPACKED = 2**36  # bytes of a compressed array
LONGEST_NAME = 256  # characters in an array of names
HIGHEST_PACKET_RATE = 100_000  # per second

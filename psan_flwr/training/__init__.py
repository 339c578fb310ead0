"""Local SGD, and networks in torch. No other folder imports torch."""

"""Which captures a receiver has: data sets, splits and the feature cache."""

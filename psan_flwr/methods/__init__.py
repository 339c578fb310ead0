"""pSAN, the baselines and the controls. Each is a `Method`, as a user's own is."""

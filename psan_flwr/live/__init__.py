"""From a radio's endless stream to single movements, and from events to a broker."""

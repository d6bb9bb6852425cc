"""With a click log: the consumer fitted to it, the world that this makes, and held-out evidence."""

"""Which slate earns most, and for which kind of consumer: SlateQ in a consumer simulator."""

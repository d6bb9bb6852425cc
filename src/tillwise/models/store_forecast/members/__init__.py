"""The forecasters that a blend is made of. Each is a `Member`."""

"""Reading, checking and writing tables; the sample shop."""

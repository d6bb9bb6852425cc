"""The HTML page that every model fills with figures."""

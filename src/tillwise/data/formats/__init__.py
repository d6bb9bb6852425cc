"""One module a family of file formats. Each turns bytes into a `Raw`, and types nothing."""

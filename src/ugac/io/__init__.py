"""Files: the image type, a reader and a writer for each format, and arrays on disk."""

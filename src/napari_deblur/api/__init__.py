"""Arrays in and out, written once for all methods."""

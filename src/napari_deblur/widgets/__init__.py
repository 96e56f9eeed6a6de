"""The dock widgets: they collect arguments, call what is below, and show the results."""

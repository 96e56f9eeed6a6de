"""The command line: it collects arguments, calls what is below, and shows the results."""

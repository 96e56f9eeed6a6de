"""Batches of files, reports and sample data."""

"""Starts the real servers that the tests and the benchmark run against."""

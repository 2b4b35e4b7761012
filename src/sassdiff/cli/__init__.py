"""Implements the command line, which parses arguments, calls the API and prints the result."""

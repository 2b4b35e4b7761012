"""Resolves git revisions, and checks out a separate source tree for each side."""

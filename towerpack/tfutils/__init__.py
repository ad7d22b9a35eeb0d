"""Towers, scopes, summaries, gradient processors and weight loading."""

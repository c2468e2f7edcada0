"""Answers to questions (§4.2, §4.3)."""

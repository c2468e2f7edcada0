"""Masked LM and next-sentence prediction (§3.1)."""

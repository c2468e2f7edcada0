"""Knowing a trained model: its scores with their intervals, and how it compares."""

"""Evaluation of trained models, model comparison, and the audit of labels."""

"""Readers that turn files into examples: tables, GLUE, SQuAD, CoNLL, SWAG and corpora.

`tables` reads rows from any file format. A task's reader, such as `labelled`, `squad` or
`text_pairs`, then finds its columns in those rows and validates them.
"""

"""From files to examples: tables, GLUE, SQuAD, CoNLL, SWAG and corpora."""

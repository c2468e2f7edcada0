"""From documents to pre-training records: sentence pairs, masks and shards."""

"""Files, downloads, TFRecords and ragged arrays."""

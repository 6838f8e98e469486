"""The model file: its schema, its checksum and its migrations."""

"""Users' files and records, in and out."""

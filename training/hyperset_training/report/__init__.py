"""The training report: one self-contained HTML file."""

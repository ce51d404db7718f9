"""Speed measurements. They are run by hand, on an otherwise idle machine."""

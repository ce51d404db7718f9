"""Other ways to serve and train, each set up as its own docs advise."""

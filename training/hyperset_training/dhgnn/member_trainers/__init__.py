"""A trainer for each ensemble member: its model's inputs, loss, optimizer and serving tables."""

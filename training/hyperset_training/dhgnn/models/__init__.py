"""The classifier's networks, as pure modules that hold no data set, loss or optimizer.

An ensemble member has two entry points. `forward` runs on stored nodes, in training.
`predict_new_nodes` runs on a batch of new nodes, in the exported graph, and reads the stored nodes
from serving tables that the member's trainer computes.
"""

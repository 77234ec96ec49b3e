"""Cluster files, and sending a command to the cluster that one describes."""

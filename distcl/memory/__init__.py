"""The exemplar store and its selection policies."""

"""Search spaces, the Optuna study, pruning and export."""

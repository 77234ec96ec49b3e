"""The checks that every method must pass, built in or not. `distcl check` runs them."""

"""A method with a value for every setting, on a stream of tasks."""

"""Estimates of the time, disk space and GPU memory that training takes."""

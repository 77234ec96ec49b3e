"""Data sources, the task stream and batched augmentation."""

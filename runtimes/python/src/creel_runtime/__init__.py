"""What makes the CPython in a component behave as `python script.py` does."""

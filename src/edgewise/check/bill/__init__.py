"""What a run can cost. Start at `bounds.py`."""

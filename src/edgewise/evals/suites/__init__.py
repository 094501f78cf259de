"""What an eval asks: its cases, and the files that they are written in."""

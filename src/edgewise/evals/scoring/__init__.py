"""Whether one run did what was expected of it."""

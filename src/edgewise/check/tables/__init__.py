"""The names that `check` knows. They stand in for the installed packages, which it never reads."""

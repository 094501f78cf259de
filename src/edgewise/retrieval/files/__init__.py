"""Which files of a repository may be read, what is masked in them, and which have changed."""

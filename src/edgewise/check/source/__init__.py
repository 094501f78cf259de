"""Find, read and parse source files. Nothing here imports or runs them."""

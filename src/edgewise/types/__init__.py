"""Messages, events and errors: the plain data that every layer shares."""

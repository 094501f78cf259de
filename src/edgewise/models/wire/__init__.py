"""The three wire formats, and the HTTP transport that they share."""

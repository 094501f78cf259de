"""The three wire formats, a folder for each, and the HTTP transport and the parsing that they share."""

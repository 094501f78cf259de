"""Rows in files: CSV, JSON Lines and workbooks."""

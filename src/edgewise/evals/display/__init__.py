"""The figures as tables, plots and one HTML page."""

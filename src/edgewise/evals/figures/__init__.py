"""What many trials add up to: rates, intervals, tests against a baseline, and comparisons of builds."""

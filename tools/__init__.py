"""What the tests and the manual's site share. It is not installed."""

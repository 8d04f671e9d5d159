"""What each GPU does."""

"""What Fairshot adds to a request, side by side with its peers."""

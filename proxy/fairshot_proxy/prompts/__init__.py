"""From a request to a prompt with shots, and from the model's answer back to a label."""

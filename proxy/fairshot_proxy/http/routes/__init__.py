"""The handlers. They read requests and write replies, and leave the work to the service."""

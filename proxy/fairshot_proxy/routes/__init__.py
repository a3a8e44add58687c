"""The HTTP handlers. They read requests and write replies, and leave the work to others."""

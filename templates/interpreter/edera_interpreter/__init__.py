"""A server that runs code in long-lived kernels, and speaks the protocol of E2B's code interpreter."""

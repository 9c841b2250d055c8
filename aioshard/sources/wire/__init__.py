"""HTTP for the stores that speak it: two transports, and one reading of their replies."""

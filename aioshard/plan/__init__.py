"""Which records a rank reads, in what order, and how far it has got. No I/O and no clock.

Every constant and every step here decides the order, so a change needs a new state version.
"""

"""Readers: the layers put together.

A pump, which the client owns, turns the plan's steps into blocks of frames and puts them in a
channel. On the other side nothing runs but the caller: it decodes a portion of a block when it
needs records, and keeps them in a buffer that knows the state after each. That side does no I/O and
waits only through a waiter, so the sync facade runs the same code on the caller's thread.
"""

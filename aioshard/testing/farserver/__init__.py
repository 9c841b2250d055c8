"""The far store's process. It runs as the top-level package `farserver`, without site-packages,
so its modules import only the standard library and, relatively, each other.
"""

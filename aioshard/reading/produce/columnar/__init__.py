"""Reading columnar shards. It needs the `columnar` extra, so it is imported only for them.

Three stages run side by side, each ahead of the next: `planning` reads `footers` and works out
what each step needs, `loading` fetches and decodes that, and the `producer` makes `blocks` of it.
"""

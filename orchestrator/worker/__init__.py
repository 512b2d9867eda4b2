"""Runs inside a cell: Python 3.8+, the standard library, and torch where there is one.

The orchestrator copies this folder in at run time and talks to it as a process. It imports only
the few rules that both sides must share.
"""

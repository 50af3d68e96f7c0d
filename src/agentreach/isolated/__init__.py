"""Workbooks, documents and pictures, each decoded in a process of its own.

A small file can make a decoder take all memory, crash or never return. Here that ends only that process.
So that it starts quickly, this package imports nothing else of ours, and words its messages itself.
"""

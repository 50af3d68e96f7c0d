"""The pages and their forms, a module for each part of the console."""

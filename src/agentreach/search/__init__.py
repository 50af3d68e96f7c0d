"""The text index: search by keywords and by meaning, for tools and for documents."""

"""The journal as an audit log, and the check that it is whole."""

"""The store on PostgreSQL, which nodes on any number of machines share."""

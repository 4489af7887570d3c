"""A run's quantum graph, and the data query for the quanta that are left."""

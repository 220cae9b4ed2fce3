"""`sparelane archive`: moves old events from a service's database to files."""

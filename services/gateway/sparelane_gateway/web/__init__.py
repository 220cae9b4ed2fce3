"""Pages for people. They are made on the server, run no script, and load nothing from elsewhere."""

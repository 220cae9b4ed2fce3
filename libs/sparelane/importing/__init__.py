"""Takes a file's rows to the API, for the command line and the dashboard alike."""

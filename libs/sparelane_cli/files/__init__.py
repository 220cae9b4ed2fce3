"""Reading the CSV and xlsx files that merchants bring."""

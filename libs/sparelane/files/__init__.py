"""The CSV and xlsx files that merchants and banks write: their cells, amounts, dates and rows."""

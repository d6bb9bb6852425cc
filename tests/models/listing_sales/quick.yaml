max_rows: 400

pool: b

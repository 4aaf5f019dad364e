"""One module for each table in benchmarks/README.md."""

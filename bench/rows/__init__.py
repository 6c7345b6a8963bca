"""One module per group of rows. Each has `measure(small)`, a generator, plain or async, of `bench.row.Row`."""

"""What every part agrees on: names, subjects, records, command contracts, limits and errors. No I/O."""

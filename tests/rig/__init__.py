"""What it takes to run a real agent host with nothing but its model scripted."""

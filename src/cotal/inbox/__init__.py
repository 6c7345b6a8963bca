"""A peer as a state machine (`state.py`): what reaches its model, and when. There is no I/O here."""

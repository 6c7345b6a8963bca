"""What waits for the operator, as far as the mesh has to keep it: their unread mail, and what they dismissed."""

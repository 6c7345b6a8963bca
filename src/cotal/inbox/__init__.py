"""What reaches a model, and when: attention, ordering, paging and wakes. No I/O and no clock."""

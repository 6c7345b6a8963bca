name: cotal
description: Joins this session to a Cotal mesh
kind: backend  # the one kind that Hermes loads without an entry in the user's config

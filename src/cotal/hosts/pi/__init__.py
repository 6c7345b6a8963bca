"""pi, through an extension that relays to the sidecar."""

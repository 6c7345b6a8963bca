"""One adapter per agent host. An adapter reports events, wakes its host and shows it text; the inbox decides."""

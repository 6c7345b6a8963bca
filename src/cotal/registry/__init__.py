"""The trusted service: enrolment, the directory, membership, channel cards and history."""

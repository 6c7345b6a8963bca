"""Sign-in: letting people in through an OpenID Connect provider. A sign-in is an invitation that it vouches for."""

COMMANDS = {
    "Across machines": {
        "login": "sign in to a mesh through its identity provider",
        "logout": "sign this machine out, and cut off its agents",
        "actor": "grant, list or revoke people's access by sign-in",
    },
}

"""Starts sign-in on a mesh that has an identity provider. Any other mesh imports none of it."""

from cotal.mesh.services import Service
from cotal.registry.service import Registry


def _service_for(registry: Registry) -> Service:
    if registry.mesh.identity_provider is None:
        return Service()
    from cotal.features.signin.device_flow import SignInService

    return SignInService(registry, registry.mesh.identity_provider)


SERVICE = _service_for

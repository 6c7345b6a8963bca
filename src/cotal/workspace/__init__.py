"""Files on disk: agent files, manifests, config and known meshes."""
